apiVersion: v1
kind: Pod
metadata: {name: caller}
spec:
  nodeName: w1
  containers:
    - name: caller
      image: registry.k8s.io/e2e-test-images/busybox:1
      command: [/opt/caller]
      volumeMounts: [{name: program, mountPath: /opt/caller, readOnly: true}]
  volumes: [{name: program, hostPath: {path: /opt/caller, type: File}}]
