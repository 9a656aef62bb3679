# Two servers behind one service, which a rolling upgrade replaces without dropping a call. This file has not been run.
#
# Build and push the image of the Dockerfile, put its name below, and then:
#
#   kubectl create secret generic stepgraph-keys --from-literal=keys=web=KEY1,agent=KEY2
#   kubectl apply -f examples/deploy/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stepgraph
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 1 # so that an upgrade needs no spare GPU
      maxSurge: 0
  selector:
    matchLabels:
      app: stepgraph
  template:
    metadata:
      labels:
        app: stepgraph
    spec:
      terminationGracePeriodSeconds: 45 # longer than serve.unready_s and serve.drain_s together
      securityContext:
        fsGroup: 1000 # the image's user, who writes to the volume
      containers:
        - name: stepgraph
          image: stepgraph:0.1.0
          args:
            - model=qwen3_tts_1.7b
            - serve.memory_gb=20
            - serve.front_ends=6 # by default they follow the node's cores, and not the pod's share
            - serve.unready_s=10 # the service stops sending callers before the pod refuses them
          env:
            - name: STEPGRAPH_API_KEYS
              valueFrom:
                secretKeyRef:
                  name: stepgraph-keys
                  key: keys
          ports:
            - name: http
              containerPort: 8000
          startupProbe: # a first start downloads the weights
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 240
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            failureThreshold: 1
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
          resources:
            requests: {cpu: "8", memory: 12Gi}
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - name: data
              mountPath: /data
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: stepgraph-data
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: stepgraph-data
spec:
  accessModes: [ReadWriteMany] # the replicas share the weights and the voices
  resources:
    requests:
      storage: 20Gi
---
apiVersion: v1
kind: Service
metadata:
  name: stepgraph
spec:
  selector:
    app: stepgraph
  ports:
    - port: 8000
      targetPort: http
