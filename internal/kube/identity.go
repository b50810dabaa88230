package kube

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"k8s.io/client-go/rest"
)

// ClusterID returns a value that tells one cluster from another, and needs no request and no right. It is a digest
// of the certificate authority, because the URL that a Pod dials is the same in most clusters. Only a config with no
// authority of its own is identified by its URL.
func ClusterID(config *rest.Config) (string, error) {
	config = rest.CopyConfig(config)
	if err := rest.LoadTLSFiles(config); err != nil {
		return "", fmt.Errorf("read the certificate authority: %w", err)
	}
	identity := bytes.TrimSpace(config.CAData)
	if len(identity) == 0 {
		identity = []byte(config.Host)
	}
	digest := sha256.Sum256(identity)
	return hex.EncodeToString(digest[:]), nil
}
