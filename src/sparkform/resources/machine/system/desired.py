"""A host's settings as the agent takes them: a text for each key."""

from sparkform.spec import System


def settings_of(system: System) -> dict[str, str]:
    """A key is that of `system`, with the name of a sysctl or a package after a dot."""
    settings = {f"sysctl.{name}": value for name, value in system.sysctl.items()}
    settings |= {f"hold.{name}": "true" for name in system.hold}
    settings |= {"gpu_clock_max": str(system.gpu_clock_max)} if system.gpu_clock_max else {}
    settings |= {"headless": "true"} if system.headless else {}
    settings |= {"kernel_args": " ".join(system.kernel_args)} if system.kernel_args else {}
    if system.wifi_power_save is not None:
        settings["wifi_power_save"] = str(system.wifi_power_save).lower()
    return settings
