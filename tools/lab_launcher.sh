#!/bin/sh
# Runs ascend-hil from this folder with the image's Python (or $PYTHON), and installs nothing.
here=$(dirname "$(dirname "$(readlink -f "$0")")")
[ "$(basename "$0")" = pytest ] && set -- run "$@"
unset PYTEST_PLUGINS
# Python would otherwise write bytecode into the image's packages.
if [ -z "$PYTHONPYCACHEPREFIX" ]; then
    bytecode=$here/.bytecode
    if ! mkdir -p "$bytecode" 2>/dev/null || [ ! -w "$bytecode" ]; then
        # Every launch would compile all its imports again. Bytecode gets run, so another user's folder will not do.
        bytecode=${TMPDIR:-/tmp}/ascend-hil-bytecode-$(id -u)
        mkdir -m 700 "$bytecode" 2>/dev/null
        [ ! -L "$bytecode" ] && [ -d "$bytecode" ] && [ -O "$bytecode" ] || bytecode=$(mktemp -d) || exit 1
    fi
    export PYTHONPYCACHEPREFIX="$bytecode"
fi
exec "${PYTHON:-python3}" -c '
import platform, sys
here = sys.argv.pop(1)
built_for, found = "@PYTHON@ on @ARCH@", "%d.%d on %s" % (sys.version_info[0], sys.version_info[1], platform.machine())
if found != built_for:
    sys.exit("This archive is for Python %s, and %s is %s. Set PYTHON, or build it again with make lab."
             % (built_for, sys.executable, found))
# Only this process sees lib/: ranks import the packages of the image and nothing else.
sys.path[:] = [here, here + "/lib"] + [entry for entry in sys.path if entry]
from ascend_hil.cli import main
sys.exit(main())
' "$here" "$@"
