# Cluster API Provider KubeVirt. Its Secrets and VM labels are kvfleet's defaults, so the settings
# here are only an example of an address policy for MetalLB: put in your own pools and addresses.
apiVersion: kvfleet.io/v1alpha1
kind: Config
defaults:
  services:
    annotations:
      metallb.io/address-pool: tenants
    maxLoadBalancers: 10
overrides:
  - tenant: team-a/production
    policy:
      services:
        allowedPools: [public]
        allowedAddresses: [192.0.2.10, 192.0.2.16/28]
        maxLoadBalancers: 50
