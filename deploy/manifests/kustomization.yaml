apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - platter.yaml
images:
  # Name the image that you built from the Dockerfile and pushed.
  - name: platter
    newName: registry.invalid/platter
    newTag: v0.1.0
