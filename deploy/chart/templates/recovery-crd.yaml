{{- if .Values.recovery.enabled }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: volumemoves.platter-csi.github.io
  labels:
    {{- include "platter.labels" (dict "root" $ "name" "recovery") | nindent 4 }}
  annotations:
    # The journals of open moves must outlive an uninstall.
    helm.sh/resource-policy: keep
spec:
  group: platter-csi.github.io
  scope: Namespaced
  names: {kind: VolumeMove, listKind: VolumeMoveList, plural: volumemoves, singular: volumemove}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Claim, type: string, jsonPath: ".spec.claims[0]"}
        - {name: Zone, type: string, jsonPath: .spec.toZone}
        - {name: Class, type: string, jsonPath: .spec.toClass}
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Reason, type: string, jsonPath: .status.reason}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: Copies the disks of one pod's claims to another zone or storage class, and binds the claims to the copies.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              description: The request. It reaches data only by the names of claims in the move's own namespace.
              type: object
              required: [claims]
              x-kubernetes-validations:
                - rule: has(self.toZone) || has(self.toClass)
                  message: say where to, with toZone, toClass or both
                - rule: has(self.toZone) == has(oldSelf.toZone) && has(self.toClass) == has(oldSelf.toClass)
                  message: &fixed claims, toZone and toClass cannot be changed; abort this move and create another
              properties:
                claims:
                  description: Claims of one pod. Its other claims follow if they could not be used from toZone.
                  type: array
                  minItems: 1
                  maxItems: 128
                  x-kubernetes-list-type: set
                  x-kubernetes-validations: &immutable [{rule: self == oldSelf, message: *fixed}]
                  items: &name {type: string, maxLength: 253, pattern: '^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$'}
                toZone:
                  description: The zone to move to, in the disks' region.
                  x-kubernetes-validations: *immutable
                  <<: *name
                toClass:
                  description: The storage class to move the named claims to.
                  x-kubernetes-validations: *immutable
                  <<: *name
                ownersPaused:
                  description: Says that the operators which own the pod or its claims have been paused.
                  type: boolean
                outcome:
                  description: Finish gives up the old disks once the phase is Moved. Abort returns to them.
                  type: string
                  enum: [Finish, Abort]
                discardWrites:
                  description: Lets an abort go ahead after a new disk has been attached.
                  type: boolean
            status:
              description: The controller's journal. Do not edit it.
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                phase: {type: string, description: The step that the move is at.}
                phaseSince: {type: string, format: date-time}
                reason: {type: string, description: Set while the phase cannot end.}
                message: {type: string}
                replica:
                  description: The pod that the move stops.
                  type: object
                  properties:
                    pod: {type: string}
                    workload: {type: string}
                    ready: {type: boolean}
                volumes:
                  type: array
                  items:
                    type: object
                    properties:
                      claim:
                        description: What it takes to make the claim again.
                        type: object
                        properties:
                          name: {type: string}
                          uid: {type: string}
                          labels: &stringMap {type: object, additionalProperties: {type: string}}
                          annotations: *stringMap
                          ownerReferences:
                            type: array
                            items:
                              type: object
                              properties:
                                apiVersion: {type: string}
                                kind: {type: string}
                                name: {type: string}
                                uid: {type: string}
                                controller: {type: boolean}
                                blockOwnerDeletion: {type: boolean}
                          accessModes: &strings {type: array, items: {type: string}}
                          requestBytes: {type: integer, format: int64}
                          limitBytes: {type: integer, format: int64}
                          attributesClass: {type: string}
                      reclaimPolicy: {type: string, description: What the old volume had before the move set Retain.}
                      source: &location
                        type: object
                        properties:
                          volume: {type: string}
                          disk: {type: string}
                          zones: *strings
                          class: {type: string}
                          type: {type: string}
                      sourceDiskUID: {type: string}
                      target: *location
                      snapshots: *strings
{{- end }}
