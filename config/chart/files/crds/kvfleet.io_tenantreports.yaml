---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: tenantreports.kvfleet.io
spec:
  group: kvfleet.io
  names:
    kind: TenantReport
    listKind: TenantReportList
    plural: tenantreports
    singular: tenantreport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.services.total
      name: Services
      type: integer
    - jsonPath: .status.services.dark
      name: Dark
      type: integer
    - jsonPath: .status.vms.total
      name: VMs
      type: integer
    - jsonPath: .status.vms.checked
      name: Checked
      type: integer
    - jsonPath: .status.replica
      name: Replica
      type: string
    - jsonPath: .status.tenant
      name: Tenant
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          TenantReport says how kvfleet is serving one tenant. It has the tenant's name, and is in the namespace
          of the tenant's VMs. kvfleet writes it only when something changes, so it stays as it is while no
          replica runs; `kvfleet status` also checks that the replica is alive.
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
          status:
            description: TenantReportStatus is the content of a TenantReport.
            properties:
              conditions:
                description: Conditions holds Ready.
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
              connected:
                description: Connected is true while kvfleet watches the tenant's
                  API server.
                type: boolean
              deleting:
                description: Deleting is true while the tenant's Cluster or Secret
                  is being deleted.
                type: boolean
              details:
                description: Details is about single Services. It is absent unless
                  the tenant is engaged.
                properties:
                  omitted:
                    description: Omitted counts the Services that did not fit.
                    format: int32
                    type: integer
                  services:
                    description: Services has those with a problem first.
                    items:
                      description: ServiceReport is about one of the tenant's Services.
                      properties:
                        leftOut:
                          description: LeftOut are the Nodes and VMs that get none
                            of its traffic.
                          items:
                            description: LeftOut is a Node or a VM that is not an
                              endpoint of a Service.
                            properties:
                              message:
                                description: Message is for people.
                                type: string
                              node:
                                description: Node is the tenant's Node, if one is
                                  known.
                                type: string
                              reason:
                                description: Reason is a stable word for programs.
                                type: string
                              vm:
                                description: VM is the VirtualMachineInstance, if
                                  one is known.
                                type: string
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        name:
                          description: Name is NAMESPACE/NAME in the tenant.
                          type: string
                        omitted:
                          description: Omitted counts the entries of leftOut that
                            did not fit.
                          format: int32
                          type: integer
                        problems:
                          description: Problems are those in the Service's conditions.
                          items:
                            description: Cause says why something is as it is.
                            properties:
                              message:
                                description: Message is for people.
                                type: string
                              reason:
                                description: Reason is a stable word for programs.
                                type: string
                            type: object
                          type: array
                          x-kubernetes-list-type: atomic
                        twin:
                          description: Twin is the name of its Service in the infra
                            cluster, whether or not that exists.
                          type: string
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              lastEvent:
                description: LastEvent identifies the last Event on the tenant's Cluster
                  or Secret, so that no replica repeats it.
                type: string
              lastSyncTime:
                description: LastSyncTime is when the last connection ended. It is
                  absent while the tenant is connected.
                format: date-time
                type: string
              message:
                description: Message says the same for people.
                type: string
              namesakes:
                description: Namesakes are the tenants that are refused because they
                  have this tenant's name and VM namespace.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: set
              reason:
                description: Reason is why the tenant is in this state, or what is
                  wrong with an engaged one.
                type: string
              replica:
                description: Replica is the replica of kvfleet that wrote the report.
                type: string
              services:
                description: Services counts the tenant's load balancers.
                properties:
                  dark:
                    description: Dark Services are served ones whose address leads
                      to no ready endpoint or pod.
                    format: int32
                    type: integer
                  pending:
                    description: Pending Services are waiting for an address.
                    format: int32
                    type: integer
                  refused:
                    description: Refused Services get no address until they or the
                      policy change.
                    format: int32
                    type: integer
                  served:
                    description: Served Services have an address.
                    format: int32
                    type: integer
                  total:
                    description: Total is the sum of served, pending and refused.
                    format: int32
                    type: integer
                type: object
              state:
                description: |-
                  State is engaged, connecting, unreachable, refused, standby, handedback or departed.
                  Only an engaged tenant is fully served.
                type: string
              tenant:
                description: Tenant is NAMESPACE/NAME, with the namespace of the tenant's
                  Cluster or Secret.
                type: string
              throttled:
                description: Throttled is true if the tenant has lately caused more
                  writes than its limit allows.
                type: boolean
              vms:
                description: VMs counts the tenant's running VMs.
                properties:
                  checked:
                    description: Checked VMs have answered a health check, so kvfleet
                      notices if they fall silent.
                    format: int32
                    type: integer
                  held:
                    additionalProperties:
                      format: int32
                      type: integer
                    description: Held counts, by reason, the VMs that are kept from
                      new connections.
                    type: object
                  total:
                    description: Total counts all of them.
                    format: int32
                    type: integer
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
