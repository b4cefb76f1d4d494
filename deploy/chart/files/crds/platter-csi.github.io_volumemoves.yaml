---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: volumemoves.platter-csi.github.io
spec:
  group: platter-csi.github.io
  names:
    kind: VolumeMove
    listKind: VolumeMoveList
    plural: volumemoves
    singular: volumemove
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.claims
      name: Claims
      type: string
    - jsonPath: .spec.toZone
      name: Zone
      type: string
    - jsonPath: .spec.toClass
      name: Class
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          VolumeMove puts the PVCs of a replica on other disks, under the same names. The new disks are
          copies in another zone or StorageClass, restored snapshots, or disks that exist already.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: VolumeMoveSpec is the request. It changes only PVCs of the
              move's own namespace.
            properties:
              acceptStaleCopy:
                description: |-
                  AcceptStaleCopy lets the move go on from the snapshot that was taken while the pod ran. It counts only
                  if it is set while the reason is StaleCopyOffered.
                type: boolean
              avoidZone:
                description: AvoidZone gets no copy of a new regional disk, unless
                  there is no other zone for it.
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: cannot be changed; abort this move and create another
                  rule: self == oldSelf
              claims:
                description: |-
                  Claims names PVCs of one pod. The pod's other disks go along. With sources they may belong to several
                  pods, which then stop together.
                items:
                  description: Name is the name of a Kubernetes object or of a zone.
                  maxLength: 253
                  pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 256
                minItems: 1
                type: array
                x-kubernetes-list-type: set
                x-kubernetes-validations:
                - message: cannot be changed; abort this move and create another
                  rule: self == oldSelf
              discardWrites:
                description: DiscardWrites lets an abort go ahead although the pod
                  has run on the new disks.
                type: boolean
              outcome:
                description: |-
                  Outcome ends the move. Finish gives up the old disks once the phase is Moved, and Abort returns to them.
                  An outcome that is declined is not tried again until it has been removed and set anew.
                enum:
                - Finish
                - Abort
                type: string
              ownersPaused:
                description: OwnersPaused says that the operators which own the pod
                  or its PVCs have been paused.
                type: boolean
              sources:
                description: 'Sources gives each PVC other data than it has now: a
                  backup to restore, or a PV to adopt.'
                items:
                  description: Source is where the new data of one PVC comes from.
                  properties:
                    backupUID:
                      description: |-
                        BackupUID is the UID of the backup to restore, which may be of another namespace. Unlike a name, it is
                        known only to those who may read the backup.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                    claim:
                      description: Claim is one of spec.claims. The PVC need not exist.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                    persistentVolume:
                      description: PersistentVolume is adopted. Its claimRef must
                        name the PVC, and its adopted-by annotation this move.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                    sourceClaim:
                      description: SourceClaim is the PVC in the backup, if it has
                        another name than claim.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                  required:
                  - claim
                  type: object
                  x-kubernetes-validations:
                  - message: name either backupUID or persistentVolume
                    rule: has(self.backupUID) != has(self.persistentVolume)
                maxItems: 256
                type: array
                x-kubernetes-list-map-keys:
                - claim
                x-kubernetes-list-type: map
                x-kubernetes-validations:
                - message: cannot be changed; abort this move and create another
                  rule: self == oldSelf
              toClass:
                description: ToClass is the StorageClass to move to. It applies only
                  to the PVCs in claims.
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: cannot be changed; abort this move and create another
                  rule: self == oldSelf
              toZone:
                description: ToZone is the zone to move to, in the disks' region.
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: cannot be changed; abort this move and create another
                  rule: self == oldSelf
              ttlSecondsAfterFinished:
                description: |-
                  TTLSecondsAfterFinished has the object deleted this long after the move has ended. Leave it out if a
                  GitOps tool would create the object again.
                format: int32
                minimum: 0
                type: integer
            required:
            - claims
            type: object
            x-kubernetes-validations:
            - message: say where to, with toZone, toClass or sources
              rule: has(self.toZone) || has(self.toClass) || has(self.sources)
            - message: cannot be changed; abort this move and create another
              rule: has(self.toZone) == has(oldSelf.toZone) && has(self.toClass) ==
                has(oldSelf.toClass) && has(self.sources) == has(oldSelf.sources)
            - message: sources needs one entry for each of the claims
              rule: '!has(self.sources) || size(self.sources) == size(self.claims)'
          status:
            default:
              observedGeneration: -1
            description: VolumeMoveStatus is the controller's journal. Do not edit
              it.
            properties:
              claims:
                description: Claims lists the PVCs on one line, for kubectl get.
                type: string
              completionTime:
                description: CompletionTime is when the move ended.
                format: date-time
                type: string
              conditions:
                description: Conditions are Ready, Moved, Stalled and Complete.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              declined:
                description: Declined is the outcome in the spec, if it has been declined.
                properties:
                  discardWrites:
                    type: boolean
                  message:
                    type: string
                  outcome:
                    description: Outcome is how a move should end. Until there is
                      one, both disks are kept.
                    enum:
                    - Finish
                    - Abort
                    type: string
                  reason:
                    description: Reason names the step that is under way, what keeps
                      a move in its phase, or why it turned back.
                    type: string
                required:
                - message
                - outcome
                - reason
                type: object
              failure:
                description: Failure says why the move was refused, or went back to
                  the old disks without being asked to.
                properties:
                  message:
                    type: string
                  reason:
                    description: Reason names the step that is under way, what keeps
                      a move in its phase, or why it turned back.
                    type: string
                required:
                - message
                - reason
                type: object
              message:
                type: string
              observedGeneration:
                description: ObservedGeneration is that of the spec which this status
                  answers.
                format: int64
                type: integer
              phase:
                description: Phase is written before its first change is made.
                type: string
              phaseSince:
                format: date-time
                type: string
              progressTime:
                description: ProgressTime is when the move last changed its phase,
                  or was seen to copy data.
                format: date-time
                type: string
              reason:
                description: Reason names the step under way, or what keeps the move
                  in its phase. Message says more.
                type: string
              replica:
                description: Replica is the pod that the move stops, or the first
                  of several. It is empty if no pod used the PVCs.
                properties:
                  pod:
                    type: string
                  ready:
                    description: Ready is set if the pod has to be ready again before
                      the move counts as Moved.
                    type: boolean
                  workload:
                    description: Workload is the pod's controller as KIND/NAME, if
                      it has one.
                    type: string
                type: object
              staleCopy:
                description: StaleCopy is set once spec.acceptStaleCopy has taken
                  effect.
                type: boolean
              startTime:
                description: StartTime is when the move was planned.
                format: date-time
                type: string
              volumes:
                items:
                  description: MovedVolume is the journal of one PVC.
                  properties:
                    checked:
                      description: Checked is set once the cloud has made the new
                        disk, or a trial disk like it.
                      type: boolean
                    claim:
                      description: SavedClaim is what it takes to create a PVC again.
                      properties:
                        accessModes:
                          items:
                            type: string
                          type: array
                        annotations:
                          additionalProperties:
                            type: string
                          type: object
                        attributesClass:
                          type: string
                        labels:
                          additionalProperties:
                            type: string
                          type: object
                        limitBytes:
                          description: LimitBytes is its storage limit, if it has
                            one.
                          format: int64
                          type: integer
                        name:
                          type: string
                        ownerReferences:
                          items:
                            description: |-
                              OwnerReference contains enough information to let you identify an owning
                              object. An owning object must be in the same namespace as the dependent, or
                              be cluster-scoped, so there is no namespace field.
                            properties:
                              apiVersion:
                                description: API version of the referent.
                                type: string
                              blockOwnerDeletion:
                                description: |-
                                  If true, AND if the owner has the "foregroundDeletion" finalizer, then
                                  the owner cannot be deleted from the key-value store until this
                                  reference is removed.
                                  See https://kubernetes.io/docs/concepts/architecture/garbage-collection/#foreground-deletion
                                  for how the garbage collector interacts with this field and enforces the foreground deletion.
                                  Defaults to false.
                                  To set this field, a user needs "delete" permission of the owner,
                                  otherwise 422 (Unprocessable Entity) will be returned.
                                type: boolean
                              controller:
                                description: If true, this reference points to the
                                  managing controller.
                                type: boolean
                              kind:
                                description: |-
                                  Kind of the referent.
                                  More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
                                type: string
                              name:
                                description: |-
                                  Name of the referent.
                                  More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names#names
                                type: string
                              uid:
                                description: |-
                                  UID of the referent.
                                  More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names#uids
                                type: string
                            required:
                            - apiVersion
                            - kind
                            - name
                            - uid
                            type: object
                            x-kubernetes-map-type: atomic
                          type: array
                        requestBytes:
                          description: RequestBytes is the PVC's storage request.
                          format: int64
                          type: integer
                        uid:
                          description: UID is that of the PVC with which the move
                            began, if there was one.
                          type: string
                      required:
                      - name
                      type: object
                    dropAttributesClass:
                      description: DropAttributesClass is set if the new disk cannot
                        have the rates of the PVC's VolumeAttributesClass.
                      type: boolean
                    finalSnapshot:
                      description: FinalSnapshot is the one that is ready, and was
                        taken after the last write to the old disk.
                      type: string
                    newReclaimPolicy:
                      description: NewReclaimPolicy is what the new PV gets. Empty
                        means ReclaimPolicy.
                      type: string
                    pod:
                      description: Pod tells the replicas apart, in a move that has
                        several.
                      type: string
                    reclaimPolicy:
                      description: ReclaimPolicy is what the old PV had before the
                        move set Retain.
                      type: string
                    snapshots:
                      description: Snapshots are named here before they are asked
                        for. They are in the disks' project.
                      items:
                        type: string
                      type: array
                    source:
                      description: Source is the old end. It is empty if the PVC had
                        no PV to leave.
                      properties:
                        class:
                          description: Class is the StorageClass.
                          type: string
                        disk:
                          description: Disk is the CSI volume ID.
                          type: string
                        type:
                          description: Type is the disk's type.
                          type: string
                        volume:
                          description: Volume is the PV's name.
                          type: string
                        zones:
                          items:
                            type: string
                          type: array
                      type: object
                    sourceDiskUID:
                      description: SourceDiskUID tells the old disk from a later one
                        of the same name.
                      type: string
                    target:
                      description: Target is the new end.
                      properties:
                        class:
                          description: Class is the StorageClass.
                          type: string
                        disk:
                          description: Disk is the CSI volume ID.
                          type: string
                        type:
                          description: Type is the disk's type.
                          type: string
                        volume:
                          description: Volume is the PV's name.
                          type: string
                        zones:
                          items:
                            type: string
                          type: array
                      type: object
                  required:
                  - claim
                  - target
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
