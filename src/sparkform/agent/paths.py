"""Everything that sparkform keeps on a host is under one of these."""

from pathlib import Path

USER = "sparkform"
PYTHON = "/usr/bin/python3"
DOCKER = "/usr/bin/docker"
STATE_FORMAT, MANIFEST_FORMAT = 3, 2

HOME = Path("/opt/sparkform")
AGENT = HOME / "onhost.pyz"
BUILDS = HOME / "builds"
# Holds the bytes below which no unit may take what is available.
MEMORY_FLOOR = HOME / "memory-floor"
# The name of the process that earlyoom ends first: the one that attends a job.
FIRST_TO_END = "sparkform-job"
STATE = Path("/var/lib/sparkform/state")
RECORDS = STATE / "units"
HOST_RECORD = STATE / "host.json"
# Each record is kept here too, and read from here if the first is lost.
STATE_COPY = HOME / "state"
NETPLAN_FILE = Path("/etc/netplan/60-sparkform.yaml")
SECRETS = Path("/etc/sparkform/secrets")
# Names the secret that holds a service's key.
API_KEY = "api-key"
# Lists the files that sparkform made in a folder of a store, or in a build.
MANIFEST = ".sparkform.json"
# The part of its cache folder that a container may write to.
COMPILED = "compiled"
# Matches what engines write in a cache folder: that, and the tensors of a worker.
CACHED = f"{COMPILED}/.+|rpc/[0-9a-f]{{16}}"
# The marks of damage, and a file that was being written.
MARKS = r"\.damaged-[0-9a-f]+|(.*/)?\.sparkform-\w+"
# Where a container sees what it is given.
INSIDE = "/sparkform"
CONTAINER_LABEL = "sparkform.unit"
# A variable that tells each rank the KiB that the fullest of their hosts has available.
AVAILABLE = "SPARKFORM_AVAILABLE"
# The container in which mods are applied. A unit's has a dash after `sparkform`, or more dots.
PREPARING = "sparkform.mods"
# Starts the tag of each image that sparkform keeps. No registry can have this name.
IMAGES = "sparkform.invalid"
# In a folder for each unit, CUDA keeps the kernels that it has had to compile.
CUDA_CACHES = Path("/var/cache/sparkform")
# Holds an image for as long as it takes to copy it.
SCRATCH = Path("/var/tmp")

UNITS = Path("/etc/systemd/system")
# Outranks UNITS and is gone after a reboot, so a version that froze the host never boots.
TRIAL_UNITS = Path("/run/systemd/system.control")

RUNTIME = Path("/run/sparkform")
DEPLOY_LOCK = RUNTIME / "hold.json"
JOBS = RUNTIME / "jobs"
STARTS = RUNTIME / "starts"
WATCH_NOTES = RUNTIME / "watch"
# Lists the settings that wait for one. /run/reboot-required could make the system reboot by itself.
AWAITING_REBOOT = RUNTIME / "awaiting-reboot"
LINK_SETTINGS = RUNTIME / "links"

# Apps share a network of Docker's, on this interface, and know the gateway by this name.
APP_NETWORK, APP_BRIDGE, GATEWAY_NAME = "sparkform", "sparkform0", "gateway"
APP_NOTES = RUNTIME / "apps"
# The folder of a store that holds apps' data.
VOLUMES = "volumes"

GATEWAY_UNIT = "sparkform.gateway.service"
# Its configuration in effect, and its sockets.
GATEWAY = RUNTIME / "gateway"

COMMAND = (PYTHON, "-I", str(AGENT))
# Runs the `docker run` after it, with `ALL_GPUS` worded as this host's Docker needs it.
WITH_GPU = (*COMMAND, "gpu")
ALL_GPUS = ["--gpus", "all"]
# Where NVIDIA's runtime is the default, it gives the GPU to any image of CUDA's.
NO_GPU = ["--runtime", "runc"]
