---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: tenantpolicies.kvfleet.io
spec:
  group: kvfleet.io
  names:
    kind: TenantPolicy
    listKind: TenantPolicyList
    plural: tenantpolicies
    singular: tenantpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.tenant
      name: Tenant
      type: string
    - jsonPath: .spec.namespace
      name: Namespaces
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Matched")].status
      name: Matched
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Matched")].message
      name: Matches
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: TenantPolicy is one override of kvfleet's policy. Only those
          in kvfleet's Lease namespace count.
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
            description: Override is a policy for some tenants.
            properties:
              namespace:
                description: Namespace is a glob for the namespace of a tenant's Cluster
                  or Secret.
                pattern: ^[^/]+$
                type: string
              policy:
                description: Policy applies to the tenants matched.
                properties:
                  endpoints:
                    description: Endpoints says how a twin gets its endpoints, and
                      when a VM is held back.
                    properties:
                      avoidMigrating:
                        description: |-
                          AvoidMigrating holds a VM back from the start of its migration until its guest resumes.
                          If it is not set, only a VM whose address changes in a migration is held back.
                        type: boolean
                      cluster:
                        description: Cluster is for Services with externalTrafficPolicy
                          Cluster.
                        enum:
                        - Selector
                        - Nodes
                        - External
                        type: string
                      endpointsObject:
                        description: EndpointsObject keeps a core Endpoints object
                          in step with the slices, for data planes that read only
                          that.
                        type: boolean
                      healthChecks:
                        description: HealthChecks asks kube-proxy in each guest, and
                          holds back a VM that stops answering.
                        type: boolean
                      local:
                        description: Local is for Services with externalTrafficPolicy
                          Local.
                        enum:
                        - Pods
                        - External
                        type: string
                      warmUp:
                        description: WarmUp is how long a new endpoint waits before
                          it is ready, where no health check can tell.
                        pattern: ^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown key; the known keys are avoidMigrating,
                        cluster, endpointsObject, healthChecks, local, warmUp
                      rule: size(dyn(self)) <= (has(self.avoidMigrating)?1:0) + (has(self.cluster)?1:0)
                        + (has(self.endpointsObject)?1:0) + (has(self.healthChecks)?1:0)
                        + (has(self.local)?1:0) + (has(self.warmUp)?1:0)
                  kubeconfig:
                    description: Kubeconfig says where the tenant's kubeconfig is,
                      and which servers it may name.
                    properties:
                      allowedCIDRs:
                        description: AllowedCIDRs are the addresses that the tenant's
                          API server may have. Empty allows all.
                        items:
                          pattern: ^[0-9a-fA-F:.]+/[0-9]{1,3}$
                          type: string
                        type: array
                      secretKey:
                        description: SecretKey is the key in that Secret. Empty uses
                          the provider's default.
                        pattern: ^[-._a-zA-Z0-9]*$
                        type: string
                      secretName:
                        description: SecretName is a template for the Secret in the
                          tenant's namespace. Empty uses the provider's default.
                        type: string
                      server:
                        description: Server is a template for the https URL to dial.
                          Empty uses the kubeconfig's server.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown key; the known keys are allowedCIDRs,
                        secretKey, secretName, server
                      rule: size(dyn(self)) <= (has(self.allowedCIDRs)?1:0) + (has(self.secretKey)?1:0)
                        + (has(self.secretName)?1:0) + (has(self.server)?1:0)
                  limits:
                    description: Limits bound what one tenant can cost.
                    properties:
                      cacheBytes:
                        description: CacheBytes is the most memory for what kvfleet
                          keeps of the tenant's objects.
                        x-kubernetes-int-or-string: true
                      endpointSlices:
                        description: EndpointSlices is the most EndpointSlices in
                          the tenant.
                        minimum: 1
                        type: integer
                      nodes:
                        description: Nodes is the most Nodes in the tenant.
                        minimum: 1
                        type: integer
                      responseBytes:
                        description: ResponseBytes is the size of the largest response
                          from the tenant's API server.
                        x-kubernetes-int-or-string: true
                      services:
                        description: Services is the most Services in the tenant.
                        minimum: 1
                        type: integer
                      writeBurst:
                        description: WriteBurst is the number of writes that are allowed
                          at once, before writesPerSecond applies.
                        minimum: 1
                        type: integer
                      writesPerSecond:
                        description: WritesPerSecond is the steady rate of writes
                          made for the tenant.
                        minimum: 1
                        type: integer
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown key; the known keys are cacheBytes,
                        endpointSlices, nodes, responseBytes, services, writeBurst,
                        writesPerSecond
                      rule: size(dyn(self)) <= (has(self.cacheBytes)?1:0) + (has(self.endpointSlices)?1:0)
                        + (has(self.nodes)?1:0) + (has(self.responseBytes)?1:0) +
                        (has(self.services)?1:0) + (has(self.writeBurst)?1:0) + (has(self.writesPerSecond)?1:0)
                  nodes:
                    description: Nodes says what is written on the tenant's Nodes.
                    properties:
                      enabled:
                        description: Enabled allows kvfleet to write to the tenant's
                          Nodes.
                        type: boolean
                      hostLabels:
                        description: HostLabels are label keys of the infra node to
                          keep in step on the Node.
                        items:
                          type: string
                        type: array
                      vmiLabels:
                        description: VMILabels are label keys of the VMI to keep in
                          step on the Node.
                        items:
                          type: string
                        type: array
                      zoneAndRegion:
                        description: ZoneAndRegion copies the infra node's zone and
                          region when a Node is initialised.
                        type: boolean
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown key; the known keys are enabled, hostLabels,
                        vmiLabels, zoneAndRegion
                      rule: size(dyn(self)) <= (has(self.enabled)?1:0) + (has(self.hostLabels)?1:0)
                        + (has(self.vmiLabels)?1:0) + (has(self.zoneAndRegion)?1:0)
                  services:
                    description: Services says which of the tenant's Services get
                      a twin in the infra cluster, and what is set on it.
                    properties:
                      allocateLoadBalancerNodePorts:
                        description: AllocateLoadBalancerNodePorts is set on twins.
                        type: boolean
                      allowedAddresses:
                        description: AllowedAddresses are the addresses or CIDRs that
                          a Service may request.
                        items:
                          pattern: ^[0-9a-fA-F:.]+(/[0-9]{1,3})?$
                          type: string
                        type: array
                      allowedAnnotations:
                        description: AllowedAnnotations are globs of the annotation
                          keys to copy to the twin.
                        items:
                          minLength: 1
                          type: string
                        type: array
                      allowedPools:
                        description: AllowedPools are templates for the pools that
                          a Service may request.
                        items:
                          minLength: 1
                          type: string
                        type: array
                      annotations:
                        additionalProperties:
                          nullable: true
                          type: string
                        description: Annotations are forced on twins. The values are
                          templates. It merges by key, and null removes one.
                        maxProperties: 200
                        type: object
                      classes:
                        additionalProperties:
                          description: Class holds the settings that may differ by
                            a Service's loadBalancerClass.
                          nullable: true
                          properties:
                            allowedAddresses:
                              description: AllowedAddresses are the addresses or CIDRs
                                that a Service may request.
                              items:
                                pattern: ^[0-9a-fA-F:.]+(/[0-9]{1,3})?$
                                type: string
                              type: array
                            allowedAnnotations:
                              description: AllowedAnnotations are globs of the annotation
                                keys to copy to the twin.
                              items:
                                minLength: 1
                                type: string
                              type: array
                            allowedPools:
                              description: AllowedPools are templates for the pools
                                that a Service may request.
                              items:
                                minLength: 1
                                type: string
                              type: array
                            annotations:
                              additionalProperties:
                                nullable: true
                                type: string
                              description: Annotations are forced on twins. The values
                                are templates. It merges by key, and null removes
                                one.
                              maxProperties: 200
                              type: object
                            infraClass:
                              description: InfraClass is a template for the loadBalancerClass
                                of new twins.
                              type: string
                            labels:
                              additionalProperties:
                                nullable: true
                                type: string
                              description: Labels are forced on twins. The values
                                are templates. It merges by key, and null removes
                                one.
                              maxProperties: 200
                              type: object
                            sourceRangesEnforced:
                              description: |-
                                SourceRangesEnforced says that a balancer in front of the infra cluster enforces a twin's
                                loadBalancerSourceRanges. It matters only on OVN-Kubernetes, which does not enforce them.
                              type: boolean
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          x-kubernetes-validations:
                          - message: has an unknown key; the known keys are allowedAddresses,
                              allowedAnnotations, allowedPools, annotations, infraClass,
                              labels, sourceRangesEnforced
                            rule: size(dyn(self)) <= (has(self.allowedAddresses)?1:0)
                              + (has(self.allowedAnnotations)?1:0) + (has(self.allowedPools)?1:0)
                              + (has(self.annotations)?1:0) + (has(self.infraClass)?1:0)
                              + (has(self.labels)?1:0) + (has(self.sourceRangesEnforced)?1:0)
                        description: |-
                          Classes lists additional loadBalancerClasses to serve, each with settings that apply over the tenant's.
                          It merges by key, and null removes a class.
                        maxProperties: 200
                        type: object
                      classless:
                        description: Classless allows new twins for Services that
                          name no loadBalancerClass.
                        type: boolean
                      enabled:
                        description: Enabled allows new twins. Existing twins are
                          served either way.
                        type: boolean
                      forceClusterPolicy:
                        description: ForceClusterPolicy gives Local twins the policy
                          Cluster, over the same endpoints.
                        type: boolean
                      infraClass:
                        description: InfraClass is a template for the loadBalancerClass
                          of new twins.
                        type: string
                      labels:
                        additionalProperties:
                          nullable: true
                          type: string
                        description: Labels are forced on twins. The values are templates.
                          It merges by key, and null removes one.
                        maxProperties: 200
                        type: object
                      maxLoadBalancers:
                        description: MaxLoadBalancers is the most twins that the tenant
                          may have.
                        minimum: 0
                        type: integer
                      maxNodePorts:
                        description: MaxNodePorts is the most node ports that the
                          tenant's twins may take in the infra cluster.
                        minimum: 0
                        type: integer
                      maxRetained:
                        description: MaxRetained is the most parked twins that the
                          tenant may have. It defaults to maxLoadBalancers.
                        minimum: 0
                        type: integer
                      retainAfterOffboarding:
                        description: RetainAfterOffboarding is how long a twin keeps
                          its address after its tenant departs.
                        pattern: ^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$
                        type: string
                      retainFor:
                        description: RetainFor is how long a twin keeps its address
                          after its Service ends.
                        pattern: ^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$
                        type: string
                      sourceRangesEnforced:
                        description: |-
                          SourceRangesEnforced says that a balancer in front of the infra cluster enforces a twin's
                          loadBalancerSourceRanges. It matters only on OVN-Kubernetes, which does not enforce them.
                        type: boolean
                      tenantClass:
                        description: TenantClass is a loadBalancerClass to serve with
                          the tenant's own settings.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown key; the known keys are allocateLoadBalancerNodePorts,
                        allowedAddresses, allowedAnnotations, allowedPools, annotations,
                        classes, classless, enabled, forceClusterPolicy, infraClass,
                        labels, maxLoadBalancers, maxNodePorts, maxRetained, retainAfterOffboarding,
                        retainFor, sourceRangesEnforced, tenantClass
                      rule: size(dyn(self)) <= (has(self.allocateLoadBalancerNodePorts)?1:0)
                        + (has(self.allowedAddresses)?1:0) + (has(self.allowedAnnotations)?1:0)
                        + (has(self.allowedPools)?1:0) + (has(self.annotations)?1:0)
                        + (has(self.classes)?1:0) + (has(self.classless)?1:0) + (has(self.enabled)?1:0)
                        + (has(self.forceClusterPolicy)?1:0) + (has(self.infraClass)?1:0)
                        + (has(self.labels)?1:0) + (has(self.maxLoadBalancers)?1:0)
                        + (has(self.maxNodePorts)?1:0) + (has(self.maxRetained)?1:0)
                        + (has(self.retainAfterOffboarding)?1:0) + (has(self.retainFor)?1:0)
                        + (has(self.sourceRangesEnforced)?1:0) + (has(self.tenantClass)?1:0)
                  takeover:
                    description: Takeover takes the tenant over once cloud-provider-kubevirt
                      has stopped.
                    type: boolean
                  vms:
                    description: VMs says which VirtualMachineInstances are the tenant's,
                      and which of their addresses count.
                    properties:
                      cidrs:
                        description: CIDRs bound the addresses that a VM may report.
                          Empty allows all.
                        items:
                          pattern: ^[0-9a-fA-F:.]+/[0-9]{1,3}$
                          type: string
                        type: array
                      labels:
                        additionalProperties:
                          nullable: true
                          type: string
                        description: Labels are on every VMI of the tenant. The values
                          are templates.
                        maxProperties: 200
                        minProperties: 1
                        type: object
                      namespace:
                        description: |-
                          Namespace is a template for the infra namespace of the VMs and the twins. A new one is refused
                          while the tenant has twins.
                        minLength: 1
                        type: string
                      network:
                        description: Network is the entry of the VMI's spec.networks
                          that gives its address. Empty picks one.
                        type: string
                      workerLabels:
                        additionalProperties:
                          nullable: true
                          type: string
                        description: WorkerLabels are added to the labels in a twin's
                          selector. The values are templates.
                        maxProperties: 200
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    x-kubernetes-validations:
                    - message: has an unknown key; the known keys are cidrs, labels,
                        namespace, network, workerLabels
                      rule: size(dyn(self)) <= (has(self.cidrs)?1:0) + (has(self.labels)?1:0)
                        + (has(self.__namespace__)?1:0) + (has(self.network)?1:0)
                        + (has(self.workerLabels)?1:0)
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: has an unknown key; the known keys are endpoints, kubeconfig,
                    limits, nodes, services, takeover, vms
                  rule: size(dyn(self)) <= (has(self.endpoints)?1:0) + (has(self.kubeconfig)?1:0)
                    + (has(self.limits)?1:0) + (has(self.nodes)?1:0) + (has(self.services)?1:0)
                    + (has(self.takeover)?1:0) + (has(self.vms)?1:0)
              tenant:
                description: Tenant is one tenant, as NAMESPACE/NAME.
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                type: string
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: set exactly one of namespace and tenant
              rule: has(self.__namespace__) != has(self.tenant)
            - message: has an unknown key; the known keys are namespace, policy, tenant
              rule: size(dyn(self)) <= (has(self.__namespace__)?1:0) + (has(self.policy)?1:0)
                + (has(self.tenant)?1:0)
          status:
            default:
              conditions:
              - lastTransitionTime: "1970-01-01T00:00:00Z"
                message: no kvfleet has read this TenantPolicy; it counts only in
                  kvfleet's Lease namespace, which is usually kvfleet-system
                reason: NotRead
                status: Unknown
                type: Accepted
            description: TenantPolicyStatus says what is in force.
            properties:
              acceptedGeneration:
                description: AcceptedGeneration is the generation of AcceptedSpec.
                format: int64
                type: integer
              acceptedSpec:
                description: AcceptedSpec is the last valid spec. It stays in force
                  while the spec is invalid.
                properties:
                  namespace:
                    description: Namespace is a glob for the namespace of a tenant's
                      Cluster or Secret.
                    pattern: ^[^/]+$
                    type: string
                  policy:
                    description: Policy applies to the tenants matched.
                    properties:
                      endpoints:
                        description: Endpoints says how a twin gets its endpoints,
                          and when a VM is held back.
                        properties:
                          avoidMigrating:
                            description: |-
                              AvoidMigrating holds a VM back from the start of its migration until its guest resumes.
                              If it is not set, only a VM whose address changes in a migration is held back.
                            type: boolean
                          cluster:
                            description: Cluster is for Services with externalTrafficPolicy
                              Cluster.
                            enum:
                            - Selector
                            - Nodes
                            - External
                            type: string
                          endpointsObject:
                            description: EndpointsObject keeps a core Endpoints object
                              in step with the slices, for data planes that read only
                              that.
                            type: boolean
                          healthChecks:
                            description: HealthChecks asks kube-proxy in each guest,
                              and holds back a VM that stops answering.
                            type: boolean
                          local:
                            description: Local is for Services with externalTrafficPolicy
                              Local.
                            enum:
                            - Pods
                            - External
                            type: string
                          warmUp:
                            description: WarmUp is how long a new endpoint waits before
                              it is ready, where no health check can tell.
                            pattern: ^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$
                            type: string
                        type: object
                      kubeconfig:
                        description: Kubeconfig says where the tenant's kubeconfig
                          is, and which servers it may name.
                        properties:
                          allowedCIDRs:
                            description: AllowedCIDRs are the addresses that the tenant's
                              API server may have. Empty allows all.
                            items:
                              pattern: ^[0-9a-fA-F:.]+/[0-9]{1,3}$
                              type: string
                            type: array
                          secretKey:
                            description: SecretKey is the key in that Secret. Empty
                              uses the provider's default.
                            pattern: ^[-._a-zA-Z0-9]*$
                            type: string
                          secretName:
                            description: SecretName is a template for the Secret in
                              the tenant's namespace. Empty uses the provider's default.
                            type: string
                          server:
                            description: Server is a template for the https URL to
                              dial. Empty uses the kubeconfig's server.
                            type: string
                        type: object
                      limits:
                        description: Limits bound what one tenant can cost.
                        properties:
                          cacheBytes:
                            description: CacheBytes is the most memory for what kvfleet
                              keeps of the tenant's objects.
                            x-kubernetes-int-or-string: true
                          endpointSlices:
                            description: EndpointSlices is the most EndpointSlices
                              in the tenant.
                            minimum: 1
                            type: integer
                          nodes:
                            description: Nodes is the most Nodes in the tenant.
                            minimum: 1
                            type: integer
                          responseBytes:
                            description: ResponseBytes is the size of the largest
                              response from the tenant's API server.
                            x-kubernetes-int-or-string: true
                          services:
                            description: Services is the most Services in the tenant.
                            minimum: 1
                            type: integer
                          writeBurst:
                            description: WriteBurst is the number of writes that are
                              allowed at once, before writesPerSecond applies.
                            minimum: 1
                            type: integer
                          writesPerSecond:
                            description: WritesPerSecond is the steady rate of writes
                              made for the tenant.
                            minimum: 1
                            type: integer
                        type: object
                      nodes:
                        description: Nodes says what is written on the tenant's Nodes.
                        properties:
                          enabled:
                            description: Enabled allows kvfleet to write to the tenant's
                              Nodes.
                            type: boolean
                          hostLabels:
                            description: HostLabels are label keys of the infra node
                              to keep in step on the Node.
                            items:
                              type: string
                            type: array
                          vmiLabels:
                            description: VMILabels are label keys of the VMI to keep
                              in step on the Node.
                            items:
                              type: string
                            type: array
                          zoneAndRegion:
                            description: ZoneAndRegion copies the infra node's zone
                              and region when a Node is initialised.
                            type: boolean
                        type: object
                      services:
                        description: Services says which of the tenant's Services
                          get a twin in the infra cluster, and what is set on it.
                        properties:
                          allocateLoadBalancerNodePorts:
                            description: AllocateLoadBalancerNodePorts is set on twins.
                            type: boolean
                          allowedAddresses:
                            description: AllowedAddresses are the addresses or CIDRs
                              that a Service may request.
                            items:
                              pattern: ^[0-9a-fA-F:.]+(/[0-9]{1,3})?$
                              type: string
                            type: array
                          allowedAnnotations:
                            description: AllowedAnnotations are globs of the annotation
                              keys to copy to the twin.
                            items:
                              minLength: 1
                              type: string
                            type: array
                          allowedPools:
                            description: AllowedPools are templates for the pools
                              that a Service may request.
                            items:
                              minLength: 1
                              type: string
                            type: array
                          annotations:
                            additionalProperties:
                              nullable: true
                              type: string
                            description: Annotations are forced on twins. The values
                              are templates. It merges by key, and null removes one.
                            maxProperties: 200
                            type: object
                          classes:
                            additionalProperties:
                              description: Class holds the settings that may differ
                                by a Service's loadBalancerClass.
                              nullable: true
                              properties:
                                allowedAddresses:
                                  description: AllowedAddresses are the addresses
                                    or CIDRs that a Service may request.
                                  items:
                                    pattern: ^[0-9a-fA-F:.]+(/[0-9]{1,3})?$
                                    type: string
                                  type: array
                                allowedAnnotations:
                                  description: AllowedAnnotations are globs of the
                                    annotation keys to copy to the twin.
                                  items:
                                    minLength: 1
                                    type: string
                                  type: array
                                allowedPools:
                                  description: AllowedPools are templates for the
                                    pools that a Service may request.
                                  items:
                                    minLength: 1
                                    type: string
                                  type: array
                                annotations:
                                  additionalProperties:
                                    nullable: true
                                    type: string
                                  description: Annotations are forced on twins. The
                                    values are templates. It merges by key, and null
                                    removes one.
                                  maxProperties: 200
                                  type: object
                                infraClass:
                                  description: InfraClass is a template for the loadBalancerClass
                                    of new twins.
                                  type: string
                                labels:
                                  additionalProperties:
                                    nullable: true
                                    type: string
                                  description: Labels are forced on twins. The values
                                    are templates. It merges by key, and null removes
                                    one.
                                  maxProperties: 200
                                  type: object
                                sourceRangesEnforced:
                                  description: |-
                                    SourceRangesEnforced says that a balancer in front of the infra cluster enforces a twin's
                                    loadBalancerSourceRanges. It matters only on OVN-Kubernetes, which does not enforce them.
                                  type: boolean
                              type: object
                            description: |-
                              Classes lists additional loadBalancerClasses to serve, each with settings that apply over the tenant's.
                              It merges by key, and null removes a class.
                            maxProperties: 200
                            type: object
                          classless:
                            description: Classless allows new twins for Services that
                              name no loadBalancerClass.
                            type: boolean
                          enabled:
                            description: Enabled allows new twins. Existing twins
                              are served either way.
                            type: boolean
                          forceClusterPolicy:
                            description: ForceClusterPolicy gives Local twins the
                              policy Cluster, over the same endpoints.
                            type: boolean
                          infraClass:
                            description: InfraClass is a template for the loadBalancerClass
                              of new twins.
                            type: string
                          labels:
                            additionalProperties:
                              nullable: true
                              type: string
                            description: Labels are forced on twins. The values are
                              templates. It merges by key, and null removes one.
                            maxProperties: 200
                            type: object
                          maxLoadBalancers:
                            description: MaxLoadBalancers is the most twins that the
                              tenant may have.
                            minimum: 0
                            type: integer
                          maxNodePorts:
                            description: MaxNodePorts is the most node ports that
                              the tenant's twins may take in the infra cluster.
                            minimum: 0
                            type: integer
                          maxRetained:
                            description: MaxRetained is the most parked twins that
                              the tenant may have. It defaults to maxLoadBalancers.
                            minimum: 0
                            type: integer
                          retainAfterOffboarding:
                            description: RetainAfterOffboarding is how long a twin
                              keeps its address after its tenant departs.
                            pattern: ^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$
                            type: string
                          retainFor:
                            description: RetainFor is how long a twin keeps its address
                              after its Service ends.
                            pattern: ^(0|([0-9]*\.?[0-9]+(ns|us|µs|ms|s|m|h))+)$
                            type: string
                          sourceRangesEnforced:
                            description: |-
                              SourceRangesEnforced says that a balancer in front of the infra cluster enforces a twin's
                              loadBalancerSourceRanges. It matters only on OVN-Kubernetes, which does not enforce them.
                            type: boolean
                          tenantClass:
                            description: TenantClass is a loadBalancerClass to serve
                              with the tenant's own settings.
                            type: string
                        type: object
                      takeover:
                        description: Takeover takes the tenant over once cloud-provider-kubevirt
                          has stopped.
                        type: boolean
                      vms:
                        description: VMs says which VirtualMachineInstances are the
                          tenant's, and which of their addresses count.
                        properties:
                          cidrs:
                            description: CIDRs bound the addresses that a VM may report.
                              Empty allows all.
                            items:
                              pattern: ^[0-9a-fA-F:.]+/[0-9]{1,3}$
                              type: string
                            type: array
                          labels:
                            additionalProperties:
                              nullable: true
                              type: string
                            description: Labels are on every VMI of the tenant. The
                              values are templates.
                            maxProperties: 200
                            minProperties: 1
                            type: object
                          namespace:
                            description: |-
                              Namespace is a template for the infra namespace of the VMs and the twins. A new one is refused
                              while the tenant has twins.
                            minLength: 1
                            type: string
                          network:
                            description: Network is the entry of the VMI's spec.networks
                              that gives its address. Empty picks one.
                            type: string
                          workerLabels:
                            additionalProperties:
                              nullable: true
                              type: string
                            description: WorkerLabels are added to the labels in a
                              twin's selector. The values are templates.
                            maxProperties: 200
                            type: object
                        type: object
                    type: object
                  tenant:
                    description: Tenant is one tenant, as NAMESPACE/NAME.
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set exactly one of namespace and tenant
                  rule: has(self.__namespace__) != has(self.tenant)
              conditions:
                description: Conditions holds Accepted and Matched.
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
            type: object
        required:
        - spec
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: has an unknown key; the known keys are apiVersion, kind, metadata,
            spec, status
          rule: size(dyn(self)) <= (has(self.apiVersion)?1:0) + (has(self.kind)?1:0)
            + (has(self.metadata)?1:0) + (has(self.spec)?1:0) + (has(self.status)?1:0)
    served: true
    storage: true
    subresources:
      status: {}
