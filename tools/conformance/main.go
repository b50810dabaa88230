// Command conformance runs the tests of Kubernetes' package test/e2e/network. It takes the flags of
// Kubernetes' e2e.test, which has all other tests too and takes much longer to build.
package main

import (
	"flag"
	"os"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"k8s.io/kubernetes/test/e2e/framework"
	"k8s.io/kubernetes/test/e2e/framework/config"
	_ "k8s.io/kubernetes/test/e2e/framework/debug/init" // shows a failed case's Events and Pods
	_ "k8s.io/kubernetes/test/e2e/network"
)

// noTest stands in for a testing.T. RunSpecs also returns its result.
type noTest struct{}

func (noTest) Fail() {}

func main() {
	config.CopyFlags(config.Flags, flag.CommandLine)
	framework.RegisterCommonFlags(flag.CommandLine)
	framework.RegisterClusterFlags(flag.CommandLine)
	flag.Parse()
	framework.AfterReadingAllFlags(&framework.TestContext)

	gomega.RegisterFailHandler(framework.Fail)
	suite, reporter := framework.CreateGinkgoConfig()
	if !ginkgo.RunSpecs(noTest{}, "Kubernetes e2e suite", suite, reporter) {
		os.Exit(1)
	}
}
