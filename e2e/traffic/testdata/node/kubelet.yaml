apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
clusterDomain: cluster.local
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
# The lab's API servers have no client certificate, and nothing outside the sandbox can reach the kubelet.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
# The kubelet must change nothing of the machine, and accept it as it is.
protectKernelDefaults: true
oomScoreAdj: 0
failSwapOn: false
evictionHard: {memory.available: 100Mi}
# The image could not be pulled again.
imageGCHighThresholdPercent: 100
