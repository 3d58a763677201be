FROM python:3.15-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 planyard \
    && install --directory --owner planyard --mode 0700 /data

COPY . /src
RUN pip install --no-cache-dir /src && rm -rf /src

USER planyard
WORKDIR /home/planyard
ENV PLANYARD_HOME=/data
EXPOSE 8000
CMD ["planyard", "serve", "--host", "0.0.0.0"]
