#!/bin/bash
# Runs the Python that scripts/test has set up, or says that the test is skipped. After --engines,
# it is the one that also has vLLM and SGLang.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/../../scripts/setup.sh"

if [[ ! ${TEST_PYTHON-} && ! -e $torch_env/has-all ]]; then
    echo "skipped: there is no PyTorch; scripts/test installs it, or set TEST_PYTHON"
    exit 77
fi
if [[ $1 == --engines ]]; then
    shift
    if [[ ! -e $engines_env/has-all ]]; then
        echo "skipped: there is no vLLM or SGLang; scripts/test installs them"
        exit 77
    fi
    use_engines
    exec "$torch_python" -W ignore::FutureWarning "$@"
fi
exec "$torch_python" -B -W ignore::FutureWarning "$@"
