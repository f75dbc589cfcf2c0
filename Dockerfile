FROM python:3.12.11-slim-bookworm

# Pinned by constraints.txt. The mount keeps the sources out of the image.
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt /source

# A new named volume takes the owner of the directory that it covers.
RUN useradd --uid 10001 --create-home sagalab && install -d -o sagalab /data /faults
USER sagalab
WORKDIR /home/sagalab

CMD ["sagalab", "--help"]
