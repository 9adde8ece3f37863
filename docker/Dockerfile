# Both images. From the root of a checkout:
#   docker build --file docker/Dockerfile --target gpu --tag gpuboost .
#   docker build --file docker/Dockerfile --target cpu --tag gpuboost:cpu .

# No CUDA base image: the extra brings the compiler and the runtime, and the host lends its driver.
FROM python:3.11.14-slim-trixie AS interpreter
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_ROOT_USER_ACTION=ignore


FROM interpreter AS wheel
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY cuda_kernels cuda_kernels
COPY gpuboost gpuboost
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .


FROM interpreter AS common
# The wheel stays, so that a later layer can add an extra.
COPY --from=wheel /wheel /wheel
RUN pip install --no-cache-dir --only-binary :all: "$(echo /wheel/*.whl)[cli,dask,jit]"
COPY --chmod=755 docker/launcher.py /usr/local/bin/gpuboost
# Open to every user, since --user may name one that has no account and no home.
RUN useradd --uid 1000 --no-create-home --home-dir /cache gpuboost \
    && install --directory --mode 1777 /cache /data
ENV HOME=/cache \
    NUMBA_CACHE_DIR=/cache/numba \
    PYTHONUNBUFFERED=1
WORKDIR /data
ENTRYPOINT ["gpuboost"]
CMD ["--help"]


FROM common AS cpu
USER 1000:1000


FROM common AS gpu
# 13, or 12 for a driver before 580.
ARG CUDA=13
# pip only warns of an extra that does not exist, so the import is what fails the build.
RUN pip install --no-cache-dir --only-binary :all: "$(echo /wheel/*.whl)[cuda${CUDA}]" \
    "nvidia-nccl-cu${CUDA}" \
    && CUPY_CACHE_DIR=/tmp python -c "from cupy.cuda import nvrtc; print(nvrtc.getVersion())"
ENV CUPY_CACHE_DIR=/cache/cupy \
    GPUBOOST_REQUIRE_GPU=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_REQUIRE_CUDA="cuda>=${CUDA}.0" \
    NVIDIA_VISIBLE_DEVICES=all
USER 1000:1000
