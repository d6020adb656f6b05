# An image of skegd and skegctl. Give it host networking and a volume at /var/lib/skeg.
# The components are the container's processes, so they stop with it.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN make build VERSION=$VERSION

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10000 --home-dir /var/lib/skeg skeg && install -d -o skeg -m 700 /var/lib/skeg
COPY --from=build /src/bin/ /usr/local/bin/
USER 10000
VOLUME /var/lib/skeg
ENTRYPOINT ["skegd"]
CMD ["run"]
