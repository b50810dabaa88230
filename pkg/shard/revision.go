package shard

// Upgrading is always false.
func (g *Gate) Upgrading() bool { return false }
