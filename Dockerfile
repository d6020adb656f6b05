# An image of skegd and skegctl, for the process executor. Give it host networking and a volume at /var/lib/skeg.
# The components are the container's processes, so they stop with it.

# The first needs Go and make. The second is Debian's, or like it.
ARG BUILD_IMAGE=golang:1.26
ARG BASE_IMAGE=debian:bookworm-slim

FROM $BUILD_IMAGE AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN make build VERSION=$VERSION

FROM $BASE_IMAGE
RUN useradd --uid 10000 --home-dir /var/lib/skeg skeg && install -d -o skeg -m 700 /var/lib/skeg
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/bin/ /usr/local/bin/
USER 10000
VOLUME /var/lib/skeg
ENTRYPOINT ["skegd"]
CMD ["run"]
