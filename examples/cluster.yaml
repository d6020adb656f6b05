# The cluster that `make run` starts. `skegctl local up` fills in its name and endpoint.
apiVersion: skeg.dev/v1
kind: Cluster
kubernetes:
  version: 1.34.3
addons:
  - name: hello
    files: [hello/]
