#!/bin/bash
# Runs the Python that scripts/test has set up, or says that the test is skipped.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/../../scripts/setup.sh"

if [[ ! ${TEST_PYTHON-} && ! -e $torch_env/has-all ]]; then
    echo "skipped: there is no PyTorch; scripts/test installs it, or set TEST_PYTHON"
    exit 77
fi
exec "$torch_python" -B -W ignore::FutureWarning "$@"
