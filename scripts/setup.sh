# shellcheck shell=bash
# The set-up that the other scripts share: packages, Python tools and builds. Source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cpus=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)

say() {
    echo "== $*" >&2
}

die() {
    echo "$(basename "$0"): $*" >&2
    exit 2
}

# Print the script's first comment, which is its manual.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

is_installed() {
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

# need PACKAGE[=COMMAND]... installs the Debian packages that are missing. One whose command is on
# the PATH is not missing, wherever that came from.
need() {
    local entry missing=() sudo=()
    for entry; do
        if [[ $entry == *=* ]] && command -v "${entry#*=}" >/dev/null; then
            continue
        fi
        is_installed "${entry%=*}" || missing+=("${entry%=*}")
    done
    ((${#missing[@]})) || return 0

    if ! command -v apt-get >/dev/null; then
        say "There is no apt-get. Going on as if this system had its own ${missing[*]}"
        return 0
    fi
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "first run this as root: apt-get install ${missing[*]}"
        sudo=(sudo)
    fi
    say "Installing ${missing[*]}"
    local apt=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq
        -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3)
    # One broken source fails the update, though the packages may come from another.
    "${apt[@]}" update >/dev/null || say "apt-get update failed; trying the lists at hand"
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null ||
        die "cannot install ${missing[*]}"
}

need_build_tools() {
    need gcc=cc libc6-dev cmake=cmake ninja-build=ninja openmpi-bin=mpirun libopenmpi-dev \
        libibverbs-dev libfabric-dev libucx-dev libhwloc-dev "$@"
}

need_test_tools() {
    need_build_tools pkgconf=pkg-config binutils=readelf python3=python3 python3-venv iproute2=ip \
        nftables=nft ucx-utils=ucx_perftest libfabric-bin=fi_pingpong libopenblas-dev \
        libhwloc-plugins
    need g++=g++
    need_nvcc || say "No nvcc, so no kernels will be compiled, and the GPU tests will be skipped"
}

# Where there is no CUDA toolkit, install NVIDIA's compiler and headers from their Python packages.
need_nvcc() {
    if command -v nvcc >/dev/null || [[ -x ${CUDA_HOME-/usr/local/cuda}/bin/nvcc ]]; then
        return 0
    fi
    need_python nvidia-cuda-nvcc nvidia-cuda-cccl || return 1
    CUDA_HOME=$(echo "$root"/build-venv/lib/python3*/site-packages/nvidia/cu13)
    export CUDA_HOME
    need_python nvidia-nccl-cu13 || say "No NCCL, so the test that links with it will be skipped"
}

# need_conda FOLDER PACKAGE... installs conda-forge's packages into a folder under the root, and
# returns 1 if it cannot.
need_conda() {
    local folder=$root/$1
    shift
    [[ ! -e $folder/complete ]] || return 0
    command -v micromamba >/dev/null || return 1
    say "Installing $* into $folder"
    rm -rf "$folder"
    micromamba create -q -y -p "$folder" --override-channels -c conda-forge "$@" >&2 &&
        touch "$folder/complete"
}

# Debian's libfabric is 1.x. This puts 2.x where the tests look for it.
need_libfabric_2() {
    need_conda build-libfabric-2 libfabric1=2.6
}

# The libraries that scripts/bench compares with, where perf/CMakeLists.txt looks for them.
need_peers() {
    need_conda build-peers/mpich mpich=5.0 && need_conda build-peers/openmpi openmpi=5.0 ucc=1.8
}

# need_python NAME... installs these packages, at the versions in requirements.txt, into a virtual
# environment, and puts that on the PATH. Returns 1 if it cannot.
need_python() {
    local venv=$root/build-venv pins=$root/scripts/requirements.txt name missing=()
    for name; do
        cmp -s "$pins" "$venv/has-$name" || missing+=("$name")
    done
    if ((${#missing[@]})); then
        say "Installing ${missing[*]} into $venv"
        "$venv/bin/python3" -m pip --version &>/dev/null || python3 -m venv --clear "$venv" ||
            return 1
        "$venv/bin/python3" -m pip install -q --no-compile --disable-pip-version-check \
            -c "$pins" "${missing[@]}" || return 1
        for name in "${missing[@]}"; do
            cp "$pins" "$venv/has-$name"
        done
    fi
    PATH=$venv/bin:$PATH
}

# PyTorch takes minutes to fetch, so its environment is kept outside the tree. TEST_PYTHON names a
# Python of your own in its place.
torch_env=${XDG_CACHE_HOME:-${HOME-/tmp}/.cache}/switchyard/torch-env
torch_python=${TEST_PYTHON:-$torch_env/bin/python}

# need_torch makes that environment: from conda-forge's CPU build where micromamba is installed, and
# else from pip's, which is far larger. Returns 1 if it cannot.
need_torch() (
    pins=$root/scripts/torch-requirements.txt
    need g++=c++ git=git
    [[ ! ${TEST_PYTHON-} ]] || return 0
    mkdir -p "${torch_env%/*}" && exec 9>"$torch_env.lock" && flock 9 || return 1
    ! cmp -s "$pins" "$torch_env/has-all" || return 0
    say "Installing PyTorch into $torch_env"
    rm -rf "$torch_env"
    if ! command -v micromamba >/dev/null || ! micromamba create -qy -p "$torch_env" \
        -c conda-forge "pytorch-cpu=$(sed -n 's/^torch==//p' "$pins")" numpy pip >&2; then
        need python3=python3 python3-venv python3-dev
        python3 -m venv --clear "$torch_env" || return 1
    fi
    PIP_ROOT_USER_ACTION=ignore "$torch_python" -m pip install -q --disable-pip-version-check \
        -r "$pins" >&2 && cp "$pins" "$torch_env/has-all"
)

# need_trainers installs accelerate and DeepSpeed for that Python. They get a folder of their own,
# since transformers imports them wherever it finds them. Returns 1 if it cannot.
need_trainers() {
    local folder=$root/build-trainers pins=$root/scripts/trainer-requirements.txt
    ! cmp -s "$pins" "$folder/complete" || return 0
    say "Installing accelerate and DeepSpeed into $folder"
    rm -rf "$folder"
    PIP_ROOT_USER_ACTION=ignore "$torch_python" -m pip install -q --disable-pip-version-check \
        --no-deps --target "$folder" -r "$pins" >&2 && cp "$pins" "$folder/complete"
}

engines_env=${torch_env%/*}/engines-env

# What the engines' environment is made from. It is made again when this changes.
engines_recipe() {
    echo "$torch_python"
    grep -m1 -E '^(flags|Features)' /proc/cpuinfo
    cat "$root"/scripts/{setup_engines.py,engine-requirements.txt,torch-requirements.txt}
}

# need_engines makes an environment with vLLM and SGLang on that PyTorch. Returns 1 if it cannot.
need_engines() (
    need_torch || return 1
    mkdir -p "${engines_env%/*}" && exec 9>"$engines_env.lock" && flock 9 || return 1
    ! engines_recipe | cmp -s - "$engines_env/has-all" || return 0
    say "Installing vLLM and SGLang into $engines_env, which takes a few minutes"
    "$torch_python" -B "$root/scripts/setup_engines.py" "$engines_env" &&
        engines_recipe >"$engines_env/has-all"
)

# use_engines makes that environment's Python the one to run. vLLM then takes its CPU platform,
# stays on loopback, and reports nothing to its makers.
use_engines() {
    torch_python=$engines_env/bin/python
    PATH=$engines_env/bin:$PATH
    # Each process would otherwise spend seconds on compiling the engines' modules.
    unset PYTHONDONTWRITEBYTECODE
    export VLLM_TARGET_DEVICE=cpu VLLM_CPU_OMP_THREADS_BIND=nobind VLLM_HOST_IP=127.0.0.1 \
        GLOO_SOCKET_IFNAME=lo VLLM_NO_USAGE_STATS=1 HF_HUB_DISABLE_TELEMETRY=1
}

# configure FOLDER [CMAKE FLAG]... sets up a build folder under the root.
configure() {
    local folder=$root/$1 generator=()
    shift
    # A cache that came along with a moved or copied tree points at the old one.
    if [[ ! $(sed -n 's/^CMAKE_HOME_DIRECTORY:INTERNAL=//p' "$folder/CMakeCache.txt" 2>/dev/null) \
        -ef $root ]]; then
        rm -f "$folder/CMakeCache.txt"
        generator=(-G Ninja)
    fi
    cmake -S "$root" -B "$folder" "${generator[@]}" "$@" >&2
}

# build FOLDER [TARGET]...
build() {
    local folder=$root/$1
    shift
    cmake --build "$folder" -j "$cpus" ${1:+--target} "$@" >&2
}
