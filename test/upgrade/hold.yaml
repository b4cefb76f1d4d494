# Keeps a move from leaving the phase that its label "hold" names.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: hold}
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [platter-csi.github.io]
        apiVersions: ["*"]
        operations: [UPDATE]
        resources: [volumemoves/status]
  variables:
    - name: held
      expression: oldObject.metadata.?labels.hold.orValue('none')
  validations:
    - expression: oldObject.?status.phase.orValue('') != variables.held || object.status.phase == variables.held
      message: the test holds the move in this phase
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: hold}
spec: {policyName: hold, validationActions: [Deny]}
