import pytest

from sparkform.agent.grub import coming_boots
from support.updates import grub_config

NEW, OLD = "7.0.0-1019-nvidia", "6.17.0-1032-nvidia"
BY_TITLE = f"Advanced options for Ubuntu>Ubuntu, with Linux {OLD}"
BY_ID = f"gnulinux-advanced>gnulinux-{OLD}-advanced"


@pytest.mark.parametrize(
    ("default", "environment", "kernels"),
    [
        ("0", "", [NEW]),
        ("1>2", "", [OLD]),
        ("1", "", [NEW]),
        (BY_TITLE, "", [OLD]),
        (BY_ID, "", [OLD]),
        ("${saved_entry}", f"# GRUB Environment Block\nsaved_entry={BY_ID}\n####", [OLD]),
        ("${saved_entry}", "", [NEW]),
        ("0", f"saved_entry={BY_ID}\nnext_entry=\n", [NEW]),
        pytest.param("0", f"next_entry={BY_TITLE}\n", [OLD, NEW], id="grub-reboot"),
        pytest.param(BY_ID.replace("6.17", "6.11"), "", [NEW], id="a kernel that has gone"),
        pytest.param("2", "", [], id="no Linux"),
    ],
)
def test_the_kernels_that_grub_will_boot(default, environment, kernels):
    entries = coming_boots(grub_config([NEW, OLD], default, "ro kho=off"), environment)
    assert [entry.kernel for entry in entries] == kernels
    assert all("kho=off" in entry.arguments for entry in entries)


@pytest.mark.parametrize("config", ["", "menuentry 'cut short {", "}\n}"])
def test_a_menu_that_is_absent_or_damaged_names_none(config):
    assert coming_boots(config, "") == []
