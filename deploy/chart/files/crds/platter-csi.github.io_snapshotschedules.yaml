---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: snapshotschedules.platter-csi.github.io
spec:
  group: platter-csi.github.io
  names:
    kind: SnapshotSchedule
    listKind: SnapshotScheduleList
    plural: snapshotschedules
    singular: snapshotschedule
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.schedule
      name: Schedule
      type: string
    - jsonPath: .status.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.lastSuccessfulTime
      name: Last Backup
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          SnapshotSchedule backs up PVCs of its namespace at set times, each replica at one instant,
          and deletes the backups that it no longer keeps. Deleting the schedule deletes no backup.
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
            description: SnapshotScheduleSpec says what is backed up, when, and for
              how long.
            properties:
              className:
                description: |-
                  ClassName is the VolumeGroupSnapshotClass or, for a replica with one PVC, the VolumeSnapshotClass.
                  The default is the chart's.
                maxLength: 253
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
              keep:
                default:
                  last: 7
                description: Keep says which backups of each replica are kept. The
                  default is the last seven.
                properties:
                  daily:
                    description: Daily keeps the newest backup of each of this many
                      days.
                    format: int32
                    maximum: 1000
                    minimum: 0
                    type: integer
                  hourly:
                    description: Hourly keeps the newest backup of each of this many
                      hours.
                    format: int32
                    maximum: 1000
                    minimum: 0
                    type: integer
                  last:
                    description: Last keeps this many of the newest backups.
                    format: int32
                    maximum: 1000
                    minimum: 0
                    type: integer
                  monthly:
                    description: Monthly keeps the newest backup of each of this many
                      months.
                    format: int32
                    maximum: 1000
                    minimum: 0
                    type: integer
                  weekly:
                    description: Weekly keeps the newest backup of each of this many
                      weeks, which begin on Monday.
                    format: int32
                    maximum: 1000
                    minimum: 0
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: set at least one of last, hourly, daily, weekly and monthly
                  rule: has(self.last) && self.last > 0 || has(self.hourly) && self.hourly
                    > 0 || has(self.daily) && self.daily > 0 || has(self.weekly) &&
                    self.weekly > 0 || has(self.monthly) && self.monthly > 0
              schedule:
                description: 'Schedule is in cron format, as in a CronJob: "0 */6
                  * * *" or "@daily".'
                maxLength: 256
                minLength: 1
                type: string
              selector:
                description: Selector picks PVCs by their labels. An empty one picks
                  all of the namespace.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              suspend:
                description: Suspend stops the taking and the deleting of backups.
                type: boolean
              timeZone:
                description: |-
                  TimeZone is that of the schedule and of the days, weeks and months of keep,
                  such as Europe/Berlin. The default is UTC.
                maxLength: 64
                type: string
            required:
            - schedule
            - selector
            type: object
          status:
            description: SnapshotScheduleStatus is what the recovery controller last
              saw.
            properties:
              conditions:
                description: Conditions has Ready, which is false while backups are
                  missed or cannot be taken.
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
              lastScheduleTime:
                description: LastScheduleTime is the latest time in the schedule for
                  which every replica's backup was begun.
                format: date-time
                type: string
              lastSuccessfulTime:
                description: LastSuccessfulTime says that every replica has a ready
                  backup of this time or a later one.
                format: date-time
                type: string
              nextScheduleTime:
                description: NextScheduleTime is the next time in the schedule.
                format: date-time
                type: string
              observedGeneration:
                format: int64
                type: integer
              replicas:
                description: Replicas is how many backups each run takes.
                format: int32
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name begins that of each backup, so it takes at most 49 letters,
            digits and dashes
          rule: self.metadata.name.matches('^[a-z0-9][-a-z0-9]{0,48}$')
    served: true
    storage: true
    subresources:
      status: {}
