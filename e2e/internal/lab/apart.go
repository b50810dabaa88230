package lab

// RunApart is Run with a proxy to the infra cluster that no other replica uses, so that this one's
// requests can be told apart and made to fail.
func (f *Fleet) RunApart(flags ...string) (*Replica, *Proxy) {
	f.T.Helper()
	proxy := f.serviceAccountProxy(f.Lab.Infra)
	return f.Run(append([]string{"--kubeconfig=" + proxy.KubeconfigFile()}, flags...)...), proxy
}
