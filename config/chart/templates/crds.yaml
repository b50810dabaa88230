{{- /*
The CRDs are templates because Helm never upgrades what is in crds/. All installations in a cluster share
them, so a CRD that another release owns is left to that release. The value "crds" is missing after an
upgrade with --reuse-values from a chart that did not have it.
*/}}
{{- if dig "install" true (.Values.crds | default dict) }}
{{- $thisRelease := print .Release.Namespace "/" .Release.Name }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $ownerName := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $live }}
{{- $ownerNamespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $live }}
{{- if or (not $ownerName) (eq (print $ownerNamespace "/" $ownerName) $thisRelease) }}
{{- /* Deleting a CRD would delete every object of its kind. */}}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
