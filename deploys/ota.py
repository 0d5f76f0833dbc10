"""Update DGX OS and firmware, a serving group at a time. `--dry` lists what is pending.

It stops before a known hazard, unless SPARKFORM_ACCEPT_HAZARDS=1 is set.
"""

from sparkform.roles import ota

ota()
