# Sourced from the root of a checkout by the scripts that set up their own environment.

# Prints the extra that suits the NVIDIA driver, or nothing where there is no GPU.
cuda_extra() {
  case "$(nvidia-smi 2>/dev/null | grep -o 'CUDA Version: [0-9]*' || true)" in
    "") ;;
    *12) echo cuda12 ;;
    *) echo cuda13 ;;
  esac
}

# Installs gpuboost with the given extras into .venv, and activates it.
use_environment() {
  [ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
  . .venv/bin/activate
  pip install --quiet --disable-pip-version-check --editable ".${1:+[$1]}"
}
