---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  name: virtualmachineinstances.kubevirt.io
spec:
  group: kubevirt.io
  names:
    kind: VirtualMachineInstance
    listKind: VirtualMachineInstanceList
    plural: virtualmachineinstances
    singular: virtualmachineinstance
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              accessCredentials:
                items:
                  properties:
                    sshPublicKey:
                      properties:
                        propagationMethod:
                          properties:
                            configDrive:
                              type: object
                            noCloud:
                              type: object
                            qemuGuestAgent:
                              properties:
                                users:
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: set
                              required:
                              - users
                              type: object
                          type: object
                        source:
                          properties:
                            secret:
                              properties:
                                secretName:
                                  type: string
                              required:
                              - secretName
                              type: object
                          type: object
                      required:
                      - propagationMethod
                      - source
                      type: object
                    userPassword:
                      properties:
                        propagationMethod:
                          properties:
                            qemuGuestAgent:
                              type: object
                          type: object
                        source:
                          properties:
                            secret:
                              properties:
                                secretName:
                                  type: string
                              required:
                              - secretName
                              type: object
                          type: object
                      required:
                      - propagationMethod
                      - source
                      type: object
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              affinity:
                properties:
                  nodeAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            preference:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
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
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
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
                              type: object
                              x-kubernetes-map-type: atomic
                            weight:
                              format: int32
                              type: integer
                          required:
                          - preference
                          - weight
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      requiredDuringSchedulingIgnoredDuringExecution:
                        properties:
                          nodeSelectorTerms:
                            items:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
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
                                matchFields:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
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
                              type: object
                              x-kubernetes-map-type: atomic
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - nodeSelectorTerms
                        type: object
                        x-kubernetes-map-type: atomic
                    type: object
                  podAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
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
                                      type: object
                                  type: object
                                  x-kubernetes-map-type: atomic
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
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
                                      type: object
                                  type: object
                                  x-kubernetes-map-type: atomic
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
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
                                  type: object
                              type: object
                              x-kubernetes-map-type: atomic
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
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
                                  type: object
                              type: object
                              x-kubernetes-map-type: atomic
                            namespaces:
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                    type: object
                  podAntiAffinity:
                    properties:
                      preferredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            podAffinityTerm:
                              properties:
                                labelSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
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
                                      type: object
                                  type: object
                                  x-kubernetes-map-type: atomic
                                matchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                mismatchLabelKeys:
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                namespaceSelector:
                                  properties:
                                    matchExpressions:
                                      items:
                                        properties:
                                          key:
                                            type: string
                                          operator:
                                            type: string
                                          values:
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
                                      type: object
                                  type: object
                                  x-kubernetes-map-type: atomic
                                namespaces:
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                topologyKey:
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            weight:
                              format: int32
                              type: integer
                          required:
                          - podAffinityTerm
                          - weight
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      requiredDuringSchedulingIgnoredDuringExecution:
                        items:
                          properties:
                            labelSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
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
                                  type: object
                              type: object
                              x-kubernetes-map-type: atomic
                            matchLabelKeys:
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                            mismatchLabelKeys:
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                            namespaceSelector:
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        type: string
                                      values:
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
                                  type: object
                              type: object
                              x-kubernetes-map-type: atomic
                            namespaces:
                              items:
                                type: string
                              type: array
                              x-kubernetes-list-type: atomic
                            topologyKey:
                              type: string
                          required:
                          - topologyKey
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                    type: object
                type: object
              architecture:
                type: string
              dnsConfig:
                properties:
                  nameservers:
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                  options:
                    items:
                      properties:
                        name:
                          type: string
                        value:
                          type: string
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  searches:
                    items:
                      type: string
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              dnsPolicy:
                type: string
              domain:
                properties:
                  chassis:
                    properties:
                      asset:
                        type: string
                      manufacturer:
                        type: string
                      serial:
                        type: string
                      sku:
                        type: string
                      version:
                        type: string
                    type: object
                  clock:
                    properties:
                      timer:
                        properties:
                          hpet:
                            properties:
                              present:
                                type: boolean
                              tickPolicy:
                                type: string
                            type: object
                          hyperv:
                            properties:
                              present:
                                type: boolean
                            type: object
                          kvm:
                            properties:
                              present:
                                type: boolean
                            type: object
                          pit:
                            properties:
                              present:
                                type: boolean
                              tickPolicy:
                                type: string
                            type: object
                          rtc:
                            properties:
                              present:
                                type: boolean
                              tickPolicy:
                                type: string
                              track:
                                type: string
                            type: object
                        type: object
                      timezone:
                        type: string
                      utc:
                        properties:
                          offsetSeconds:
                            type: integer
                        type: object
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  cpu:
                    properties:
                      cores:
                        format: int32
                        type: integer
                      dedicatedCpuPlacement:
                        type: boolean
                      features:
                        items:
                          properties:
                            name:
                              type: string
                            policy:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      isolateEmulatorThread:
                        type: boolean
                      maxSockets:
                        format: int32
                        type: integer
                      model:
                        type: string
                      numa:
                        properties:
                          guestMappingPassthrough:
                            type: object
                        type: object
                      realtime:
                        properties:
                          mask:
                            type: string
                        type: object
                      sockets:
                        format: int32
                        type: integer
                      threads:
                        format: int32
                        type: integer
                    type: object
                  devices:
                    properties:
                      autoattachGraphicsDevice:
                        type: boolean
                      autoattachInputDevice:
                        type: boolean
                      autoattachMemBalloon:
                        type: boolean
                      autoattachPodInterface:
                        type: boolean
                      autoattachSerialConsole:
                        type: boolean
                      autoattachVSOCK:
                        type: boolean
                      blockMultiQueue:
                        type: boolean
                      clientPassthrough:
                        type: object
                      disableHotplug:
                        type: boolean
                      disks:
                        items:
                          properties:
                            blockSize:
                              properties:
                                custom:
                                  properties:
                                    logical:
                                      type: integer
                                    physical:
                                      type: integer
                                  required:
                                  - logical
                                  - physical
                                  type: object
                                matchVolume:
                                  properties:
                                    enabled:
                                      type: boolean
                                  type: object
                              type: object
                            bootOrder:
                              type: integer
                            cache:
                              type: string
                            cdrom:
                              properties:
                                bus:
                                  type: string
                                readonly:
                                  type: boolean
                                tray:
                                  type: string
                              type: object
                            dedicatedIOThread:
                              type: boolean
                            disk:
                              properties:
                                bus:
                                  type: string
                                pciAddress:
                                  type: string
                                readonly:
                                  type: boolean
                              type: object
                            errorPolicy:
                              type: string
                            io:
                              type: string
                            lun:
                              properties:
                                bus:
                                  type: string
                                readonly:
                                  type: boolean
                                reservation:
                                  type: boolean
                              type: object
                            name:
                              type: string
                            serial:
                              type: string
                            shareable:
                              type: boolean
                            tag:
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 256
                        type: array
                      downwardMetrics:
                        type: object
                      filesystems:
                        items:
                          properties:
                            name:
                              type: string
                            virtiofs:
                              type: object
                          required:
                          - name
                          - virtiofs
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      gpus:
                        items:
                          properties:
                            claimName:
                              type: string
                            deviceName:
                              type: string
                            name:
                              type: string
                            requestName:
                              type: string
                            tag:
                              type: string
                            virtualGPUOptions:
                              properties:
                                display:
                                  properties:
                                    enabled:
                                      type: boolean
                                    ramFB:
                                      properties:
                                        enabled:
                                          type: boolean
                                      type: object
                                  type: object
                              type: object
                          required:
                          - name
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      hostDevices:
                        items:
                          properties:
                            claimName:
                              type: string
                            deviceName:
                              type: string
                            name:
                              type: string
                            requestName:
                              type: string
                            tag:
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      inputs:
                        items:
                          properties:
                            bus:
                              type: string
                            name:
                              type: string
                            type:
                              type: string
                          required:
                          - name
                          - type
                          type: object
                        type: array
                      interfaces:
                        items:
                          properties:
                            acpiIndex:
                              type: integer
                            binding:
                              properties:
                                name:
                                  type: string
                              required:
                              - name
                              type: object
                            bootOrder:
                              type: integer
                            bridge:
                              type: object
                            dhcpOptions:
                              properties:
                                bootFileName:
                                  type: string
                                ntpServers:
                                  items:
                                    type: string
                                  type: array
                                privateOptions:
                                  items:
                                    properties:
                                      option:
                                        type: integer
                                      value:
                                        type: string
                                    required:
                                    - option
                                    - value
                                    type: object
                                  type: array
                                tftpServerName:
                                  type: string
                              type: object
                            macAddress:
                              type: string
                            macvtap:
                              type: object
                            masquerade:
                              type: object
                            model:
                              type: string
                            name:
                              type: string
                            passt:
                              type: object
                            pciAddress:
                              type: string
                            ports:
                              items:
                                properties:
                                  name:
                                    type: string
                                  port:
                                    format: int32
                                    type: integer
                                  protocol:
                                    type: string
                                required:
                                - port
                                type: object
                              type: array
                            slirp:
                              type: object
                            sriov:
                              type: object
                            state:
                              type: string
                            tag:
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 256
                        type: array
                      logSerialConsole:
                        type: boolean
                      networkInterfaceMultiqueue:
                        type: boolean
                      panicDevices:
                        items:
                          properties:
                            model:
                              type: string
                          type: object
                        type: array
                      rng:
                        type: object
                      sound:
                        properties:
                          model:
                            type: string
                          name:
                            type: string
                        required:
                        - name
                        type: object
                      tpm:
                        properties:
                          enabled:
                            type: boolean
                          persistent:
                            type: boolean
                        type: object
                      useVirtioTransitional:
                        type: boolean
                      video:
                        properties:
                          type:
                            type: string
                        type: object
                      watchdog:
                        properties:
                          diag288:
                            properties:
                              action:
                                type: string
                            type: object
                          i6300esb:
                            properties:
                              action:
                                type: string
                            type: object
                          name:
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                  features:
                    properties:
                      acpi:
                        properties:
                          enabled:
                            type: boolean
                        type: object
                      apic:
                        properties:
                          enabled:
                            type: boolean
                          endOfInterrupt:
                            type: boolean
                        type: object
                      hyperv:
                        properties:
                          evmcs:
                            properties:
                              enabled:
                                type: boolean
                            type: object
                          frequencies:
                            properties:
                              enabled:
                                type: boolean
                            type: object
                          ipi:
                            properties:
                              enabled:
                                type: boolean
                            type: object
                          reenlightenment:
                            properties:
                              enabled:
                                type: boolean
                            type: object
                          relaxed:
                            properties:
                              enabled:
                                type: boolean
                            type: object
                          reset:
                            properties:
                              enabled:
                                type: boolean
                            type: object
                          runtime:
                            properties:
                              enabled:
                                type: boolean
                            type: object
                          spinlocks:
                            properties:
                              enabled:
                                type: boolean
                              spinlocks:
                                format: int32
                                type: integer
                            type: object
                          synic:
                            properties:
                              enabled:
                                type: boolean
                            type: object
                          synictimer:
                            properties:
                              direct:
                                properties:
                                  enabled:
                                    type: boolean
                                type: object
                              enabled:
                                type: boolean
                            type: object
                          tlbflush:
                            properties:
                              enabled:
                                type: boolean
                            type: object
                          vapic:
                            properties:
                              enabled:
                                type: boolean
                            type: object
                          vendorid:
                            properties:
                              enabled:
                                type: boolean
                              vendorid:
                                type: string
                            type: object
                          vpindex:
                            properties:
                              enabled:
                                type: boolean
                            type: object
                        type: object
                      hypervPassthrough:
                        properties:
                          enabled:
                            type: boolean
                        type: object
                      kvm:
                        properties:
                          hidden:
                            type: boolean
                        type: object
                      pvspinlock:
                        properties:
                          enabled:
                            type: boolean
                        type: object
                      smm:
                        properties:
                          enabled:
                            type: boolean
                        type: object
                    type: object
                  firmware:
                    properties:
                      acpi:
                        properties:
                          msdmNameRef:
                            type: string
                          slicNameRef:
                            type: string
                        type: object
                      bootloader:
                        properties:
                          bios:
                            properties:
                              useSerial:
                                type: boolean
                            type: object
                          efi:
                            properties:
                              persistent:
                                type: boolean
                              secureBoot:
                                type: boolean
                            type: object
                        type: object
                      kernelBoot:
                        properties:
                          container:
                            properties:
                              image:
                                type: string
                              imagePullPolicy:
                                type: string
                              imagePullSecret:
                                type: string
                              initrdPath:
                                type: string
                              kernelPath:
                                type: string
                            required:
                            - image
                            type: object
                          kernelArgs:
                            type: string
                        type: object
                      serial:
                        type: string
                      uuid:
                        type: string
                    type: object
                  ioThreads:
                    properties:
                      supplementalPoolThreadCount:
                        format: int32
                        type: integer
                    type: object
                  ioThreadsPolicy:
                    type: string
                  launchSecurity:
                    properties:
                      sev:
                        properties:
                          attestation:
                            type: object
                          dhCert:
                            type: string
                          policy:
                            properties:
                              encryptedState:
                                type: boolean
                            type: object
                          session:
                            type: string
                        type: object
                    type: object
                  machine:
                    properties:
                      type:
                        type: string
                    type: object
                  memory:
                    properties:
                      guest:
                        anyOf:
                        - type: integer
                        - type: string
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      hugepages:
                        properties:
                          pageSize:
                            type: string
                        type: object
                      maxGuest:
                        anyOf:
                        - type: integer
                        - type: string
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                    type: object
                  resources:
                    properties:
                      limits:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        type: object
                      overcommitGuestOverhead:
                        type: boolean
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        type: object
                    type: object
                required:
                - devices
                type: object
              evictionStrategy:
                type: string
              hostname:
                type: string
              livenessProbe:
                properties:
                  exec:
                    properties:
                      command:
                        items:
                          type: string
                        type: array
                        x-kubernetes-list-type: atomic
                    type: object
                  failureThreshold:
                    format: int32
                    type: integer
                  guestAgentPing:
                    type: object
                  httpGet:
                    properties:
                      host:
                        type: string
                      httpHeaders:
                        items:
                          properties:
                            name:
                              type: string
                            value:
                              type: string
                          required:
                          - name
                          - value
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      path:
                        type: string
                      port:
                        anyOf:
                        - type: integer
                        - type: string
                        x-kubernetes-int-or-string: true
                      scheme:
                        type: string
                    required:
                    - port
                    type: object
                  initialDelaySeconds:
                    format: int32
                    type: integer
                  periodSeconds:
                    format: int32
                    type: integer
                  successThreshold:
                    format: int32
                    type: integer
                  tcpSocket:
                    properties:
                      host:
                        type: string
                      port:
                        anyOf:
                        - type: integer
                        - type: string
                        x-kubernetes-int-or-string: true
                    required:
                    - port
                    type: object
                  timeoutSeconds:
                    format: int32
                    type: integer
                type: object
              networks:
                items:
                  properties:
                    multus:
                      properties:
                        default:
                          type: boolean
                        networkName:
                          type: string
                      required:
                      - networkName
                      type: object
                    name:
                      type: string
                    pod:
                      properties:
                        vmIPv6NetworkCIDR:
                          type: string
                        vmNetworkCIDR:
                          type: string
                      type: object
                  required:
                  - name
                  type: object
                maxItems: 256
                type: array
              nodeSelector:
                additionalProperties:
                  type: string
                type: object
              priorityClassName:
                type: string
              readinessProbe:
                properties:
                  exec:
                    properties:
                      command:
                        items:
                          type: string
                        type: array
                        x-kubernetes-list-type: atomic
                    type: object
                  failureThreshold:
                    format: int32
                    type: integer
                  guestAgentPing:
                    type: object
                  httpGet:
                    properties:
                      host:
                        type: string
                      httpHeaders:
                        items:
                          properties:
                            name:
                              type: string
                            value:
                              type: string
                          required:
                          - name
                          - value
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      path:
                        type: string
                      port:
                        anyOf:
                        - type: integer
                        - type: string
                        x-kubernetes-int-or-string: true
                      scheme:
                        type: string
                    required:
                    - port
                    type: object
                  initialDelaySeconds:
                    format: int32
                    type: integer
                  periodSeconds:
                    format: int32
                    type: integer
                  successThreshold:
                    format: int32
                    type: integer
                  tcpSocket:
                    properties:
                      host:
                        type: string
                      port:
                        anyOf:
                        - type: integer
                        - type: string
                        x-kubernetes-int-or-string: true
                    required:
                    - port
                    type: object
                  timeoutSeconds:
                    format: int32
                    type: integer
                type: object
              resourceClaims:
                items:
                  properties:
                    name:
                      type: string
                    resourceClaimName:
                      type: string
                    resourceClaimTemplateName:
                      type: string
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              schedulerName:
                type: string
              startStrategy:
                type: string
              subdomain:
                type: string
              terminationGracePeriodSeconds:
                format: int64
                type: integer
              tolerations:
                items:
                  properties:
                    effect:
                      type: string
                    key:
                      type: string
                    operator:
                      type: string
                    tolerationSeconds:
                      format: int64
                      type: integer
                    value:
                      type: string
                  type: object
                type: array
              topologySpreadConstraints:
                items:
                  properties:
                    labelSelector:
                      properties:
                        matchExpressions:
                          items:
                            properties:
                              key:
                                type: string
                              operator:
                                type: string
                              values:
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
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    matchLabelKeys:
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    maxSkew:
                      format: int32
                      type: integer
                    minDomains:
                      format: int32
                      type: integer
                    nodeAffinityPolicy:
                      type: string
                    nodeTaintsPolicy:
                      type: string
                    topologyKey:
                      type: string
                    whenUnsatisfiable:
                      type: string
                  required:
                  - maxSkew
                  - topologyKey
                  - whenUnsatisfiable
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - topologyKey
                - whenUnsatisfiable
                x-kubernetes-list-type: map
              volumes:
                items:
                  properties:
                    cloudInitConfigDrive:
                      properties:
                        networkData:
                          type: string
                        networkDataBase64:
                          type: string
                        networkDataSecretRef:
                          properties:
                            name:
                              default: ""
                              type: string
                          type: object
                          x-kubernetes-map-type: atomic
                        secretRef:
                          properties:
                            name:
                              default: ""
                              type: string
                          type: object
                          x-kubernetes-map-type: atomic
                        userData:
                          type: string
                        userDataBase64:
                          type: string
                      type: object
                    cloudInitNoCloud:
                      properties:
                        networkData:
                          type: string
                        networkDataBase64:
                          type: string
                        networkDataSecretRef:
                          properties:
                            name:
                              default: ""
                              type: string
                          type: object
                          x-kubernetes-map-type: atomic
                        secretRef:
                          properties:
                            name:
                              default: ""
                              type: string
                          type: object
                          x-kubernetes-map-type: atomic
                        userData:
                          type: string
                        userDataBase64:
                          type: string
                      type: object
                    configMap:
                      properties:
                        name:
                          default: ""
                          type: string
                        optional:
                          type: boolean
                        volumeLabel:
                          type: string
                      type: object
                      x-kubernetes-map-type: atomic
                    containerDisk:
                      properties:
                        image:
                          type: string
                        imagePullPolicy:
                          type: string
                        imagePullSecret:
                          type: string
                        path:
                          type: string
                      required:
                      - image
                      type: object
                    dataVolume:
                      properties:
                        hotpluggable:
                          type: boolean
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    downwardAPI:
                      properties:
                        fields:
                          items:
                            properties:
                              fieldRef:
                                properties:
                                  apiVersion:
                                    type: string
                                  fieldPath:
                                    type: string
                                required:
                                - fieldPath
                                type: object
                                x-kubernetes-map-type: atomic
                              mode:
                                format: int32
                                type: integer
                              path:
                                type: string
                              resourceFieldRef:
                                properties:
                                  containerName:
                                    type: string
                                  divisor:
                                    anyOf:
                                    - type: integer
                                    - type: string
                                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    type: string
                                required:
                                - resource
                                type: object
                                x-kubernetes-map-type: atomic
                            required:
                            - path
                            type: object
                          type: array
                        volumeLabel:
                          type: string
                      type: object
                    downwardMetrics:
                      type: object
                    emptyDisk:
                      properties:
                        capacity:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                      required:
                      - capacity
                      type: object
                    ephemeral:
                      properties:
                        persistentVolumeClaim:
                          properties:
                            claimName:
                              type: string
                            readOnly:
                              type: boolean
                          required:
                          - claimName
                          type: object
                      type: object
                    hostDisk:
                      properties:
                        capacity:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        path:
                          type: string
                        shared:
                          type: boolean
                        type:
                          type: string
                      required:
                      - path
                      - type
                      type: object
                    memoryDump:
                      properties:
                        claimName:
                          type: string
                        hotpluggable:
                          type: boolean
                        readOnly:
                          type: boolean
                      required:
                      - claimName
                      type: object
                    name:
                      type: string
                    persistentVolumeClaim:
                      properties:
                        claimName:
                          type: string
                        hotpluggable:
                          type: boolean
                        readOnly:
                          type: boolean
                      required:
                      - claimName
                      type: object
                    secret:
                      properties:
                        optional:
                          type: boolean
                        secretName:
                          type: string
                        volumeLabel:
                          type: string
                      type: object
                    serviceAccount:
                      properties:
                        serviceAccountName:
                          type: string
                      type: object
                    sysprep:
                      properties:
                        configMap:
                          properties:
                            name:
                              default: ""
                              type: string
                          type: object
                          x-kubernetes-map-type: atomic
                        secret:
                          properties:
                            name:
                              default: ""
                              type: string
                          type: object
                          x-kubernetes-map-type: atomic
                      type: object
                  required:
                  - name
                  type: object
                maxItems: 256
                type: array
            required:
            - domain
            type: object
          status:
            properties:
              VSOCKCID:
                format: int32
                type: integer
              activePods:
                additionalProperties:
                  type: string
                type: object
              conditions:
                items:
                  properties:
                    lastProbeTime:
                      format: date-time
                      nullable: true
                      type: string
                    lastTransitionTime:
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              currentCPUTopology:
                properties:
                  cores:
                    format: int32
                    type: integer
                  sockets:
                    format: int32
                    type: integer
                  threads:
                    format: int32
                    type: integer
                type: object
              deviceStatus:
                properties:
                  gpuStatuses:
                    items:
                      properties:
                        deviceResourceClaimStatus:
                          properties:
                            attributes:
                              properties:
                                mDevUUID:
                                  type: string
                                pciAddress:
                                  type: string
                              type: object
                            name:
                              type: string
                            resourceClaimName:
                              type: string
                          type: object
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  hostDeviceStatuses:
                    items:
                      properties:
                        deviceResourceClaimStatus:
                          properties:
                            attributes:
                              properties:
                                mDevUUID:
                                  type: string
                                pciAddress:
                                  type: string
                              type: object
                            name:
                              type: string
                            resourceClaimName:
                              type: string
                          type: object
                        name:
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              evacuationNodeName:
                type: string
              fsFreezeStatus:
                type: string
              guestOSInfo:
                properties:
                  id:
                    type: string
                  kernelRelease:
                    type: string
                  kernelVersion:
                    type: string
                  machine:
                    type: string
                  name:
                    type: string
                  prettyName:
                    type: string
                  version:
                    type: string
                  versionId:
                    type: string
                type: object
              interfaces:
                items:
                  properties:
                    infoSource:
                      type: string
                    interfaceName:
                      type: string
                    ipAddress:
                      type: string
                    ipAddresses:
                      items:
                        type: string
                      type: array
                    linkState:
                      type: string
                    mac:
                      type: string
                    name:
                      type: string
                    podInterfaceName:
                      type: string
                    queueCount:
                      format: int32
                      type: integer
                  type: object
                type: array
              kernelBootStatus:
                properties:
                  initrdInfo:
                    properties:
                      checksum:
                        format: int32
                        type: integer
                    type: object
                  kernelInfo:
                    properties:
                      checksum:
                        format: int32
                        type: integer
                    type: object
                type: object
              launcherContainerImageVersion:
                type: string
              machine:
                properties:
                  type:
                    type: string
                type: object
              memory:
                properties:
                  guestAtBoot:
                    anyOf:
                    - type: integer
                    - type: string
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  guestCurrent:
                    anyOf:
                    - type: integer
                    - type: string
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  guestRequested:
                    anyOf:
                    - type: integer
                    - type: string
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                type: object
              migratedVolumes:
                items:
                  properties:
                    destinationPVCInfo:
                      properties:
                        accessModes:
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                        capacity:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                          type: object
                        claimName:
                          type: string
                        filesystemOverhead:
                          pattern: ^(0(?:\.\d{1,3})?|1)$
                          type: string
                        preallocated:
                          type: boolean
                        requests:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                          type: object
                        volumeMode:
                          type: string
                      type: object
                    sourcePVCInfo:
                      properties:
                        accessModes:
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                        capacity:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                          type: object
                        claimName:
                          type: string
                        filesystemOverhead:
                          pattern: ^(0(?:\.\d{1,3})?|1)$
                          type: string
                        preallocated:
                          type: boolean
                        requests:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                          type: object
                        volumeMode:
                          type: string
                      type: object
                    volumeName:
                      type: string
                  required:
                  - volumeName
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              migrationMethod:
                type: string
              migrationState:
                properties:
                  abortRequested:
                    type: boolean
                  abortStatus:
                    type: string
                  completed:
                    type: boolean
                  endTimestamp:
                    format: date-time
                    nullable: true
                    type: string
                  failed:
                    type: boolean
                  failureReason:
                    type: string
                  migrationConfiguration:
                    properties:
                      allowAutoConverge:
                        type: boolean
                      allowPostCopy:
                        type: boolean
                      allowWorkloadDisruption:
                        type: boolean
                      bandwidthPerMigration:
                        anyOf:
                        - type: integer
                        - type: string
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      completionTimeoutPerGiB:
                        format: int64
                        type: integer
                      disableTLS:
                        type: boolean
                      matchSELinuxLevelOnMigration:
                        type: boolean
                      network:
                        type: string
                      nodeDrainTaintKey:
                        type: string
                      parallelMigrationsPerCluster:
                        format: int32
                        type: integer
                      parallelOutboundMigrationsPerNode:
                        format: int32
                        type: integer
                      progressTimeout:
                        format: int64
                        type: integer
                      unsafeMigrationOverride:
                        type: boolean
                    type: object
                  migrationNetworkType:
                    type: string
                  migrationPolicyName:
                    type: string
                  migrationUid:
                    type: string
                  mode:
                    type: string
                  sourceNode:
                    type: string
                  sourcePersistentStatePVCName:
                    type: string
                  sourcePod:
                    type: string
                  sourceState:
                    properties:
                      domainName:
                        type: string
                      domainNamespace:
                        type: string
                      migrationUID:
                        type: string
                      node:
                        type: string
                      nodeSelectors:
                        additionalProperties:
                          type: string
                        type: object
                      persistentStatePVCName:
                        type: string
                      pod:
                        type: string
                      selinuxContext:
                        type: string
                      syncAddress:
                        type: string
                      virtualMachineInstanceUID:
                        type: string
                    type: object
                  startTimestamp:
                    format: date-time
                    nullable: true
                    type: string
                  targetAttachmentPodUID:
                    type: string
                  targetCPUSet:
                    items:
                      type: integer
                    type: array
                    x-kubernetes-list-type: atomic
                  targetDirectMigrationNodePorts:
                    additionalProperties:
                      type: integer
                    type: object
                  targetNode:
                    type: string
                  targetNodeAddress:
                    type: string
                  targetNodeDomainDetected:
                    type: boolean
                  targetNodeDomainReadyTimestamp:
                    format: date-time
                    type: string
                  targetNodeTopology:
                    type: string
                  targetPersistentStatePVCName:
                    type: string
                  targetPod:
                    type: string
                  targetState:
                    properties:
                      attachmentPodUID:
                        type: string
                      cpuSet:
                        items:
                          type: integer
                        type: array
                        x-kubernetes-list-type: atomic
                      directMigrationNodePorts:
                        additionalProperties:
                          type: integer
                        type: object
                      domainDetected:
                        type: boolean
                      domainName:
                        type: string
                      domainNamespace:
                        type: string
                      domainReadyTimestamp:
                        format: date-time
                        type: string
                      migrationUID:
                        type: string
                      node:
                        type: string
                      nodeAddress:
                        type: string
                      nodeTopology:
                        type: string
                      persistentStatePVCName:
                        type: string
                      pod:
                        type: string
                      selinuxContext:
                        type: string
                      syncAddress:
                        type: string
                      virtualMachineInstanceUID:
                        type: string
                    type: object
                type: object
              migrationTransport:
                type: string
              nodeName:
                type: string
              phase:
                type: string
              phaseTransitionTimestamps:
                items:
                  properties:
                    phase:
                      type: string
                    phaseTransitionTimestamp:
                      format: date-time
                      type: string
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              qosClass:
                type: string
              reason:
                type: string
              runtimeUser:
                format: int64
                type: integer
              selinuxContext:
                type: string
              topologyHints:
                properties:
                  tscFrequency:
                    format: int64
                    type: integer
                type: object
              virtualMachineRevisionName:
                type: string
              volumeStatus:
                items:
                  properties:
                    containerDiskVolume:
                      properties:
                        checksum:
                          format: int32
                          type: integer
                      type: object
                    hotplugVolume:
                      properties:
                        attachPodName:
                          type: string
                        attachPodUID:
                          type: string
                      type: object
                    memoryDumpVolume:
                      properties:
                        claimName:
                          type: string
                        endTimestamp:
                          format: date-time
                          type: string
                        startTimestamp:
                          format: date-time
                          type: string
                        targetFileName:
                          type: string
                      type: object
                    message:
                      type: string
                    name:
                      type: string
                    persistentVolumeClaimInfo:
                      properties:
                        accessModes:
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                        capacity:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                          type: object
                        claimName:
                          type: string
                        filesystemOverhead:
                          pattern: ^(0(?:\.\d{1,3})?|1)$
                          type: string
                        preallocated:
                          type: boolean
                        requests:
                          additionalProperties:
                            anyOf:
                            - type: integer
                            - type: string
                            pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                            x-kubernetes-int-or-string: true
                          type: object
                        volumeMode:
                          type: string
                      type: object
                    phase:
                      type: string
                    reason:
                      type: string
                    size:
                      format: int64
                      type: integer
                    target:
                      type: string
                  required:
                  - name
                  - target
                  type: object
                type: array
                x-kubernetes-list-type: atomic
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
