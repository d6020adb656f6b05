# A local cluster has no kubelet, so this Deployment's pods are created and stay Pending.
apiVersion: v1
kind: Namespace
metadata:
  name: hello
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: greeting
  namespace: hello
data:
  index.html: Hello from skeg. Delete me, and I come back.
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hello
  namespace: hello
spec:
  replicas: 2
  selector:
    matchLabels: {app: hello}
  template:
    metadata:
      labels: {app: hello}
    spec:
      containers:
        - name: web
          image: busybox:1.37
          command: [httpd, -f, -p, "8080", -h, /www]
          volumeMounts:
            - {name: greeting, mountPath: /www}
      volumes:
        - name: greeting
          configMap: {name: greeting}
