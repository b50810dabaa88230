package cli

import (
	"io"
	"slices"

	"github.com/go-logr/logr"
	"github.com/go-logr/zapr"
	uberzap "go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
)

func setUpLogging(options zap.Options, out io.Writer) logr.Logger {
	// From verbosity 8 on, client-go logs response bodies, including Secrets.
	const mostVerbose = zapcore.Level(-7)
	if options.Level != nil && options.Level.Enabled(mostVerbose) {
		options.Level = mostVerbose
	}
	options.ZapOpts = append(options.ZapOpts, uberzap.WrapCore(func(core zapcore.Core) zapcore.Core {
		return lazyCore{Core: core}
	}))
	log := zapr.NewLogger(zap.NewRaw(zap.UseFlagOptions(&options), zap.WriteTo(out)))
	ctrllog.SetLogger(log)
	klog.SetLogger(log)
	return log
}

// lazyCore encodes a logger's fields only when it logs. Each reconcile derives a logger, most log nothing, and zap
// would take a new buffer of 1 KiB for every With.
type lazyCore struct {
	zapcore.Core
	fields []zapcore.Field
}

// With implements zapcore.Core.
func (c lazyCore) With(fields []zapcore.Field) zapcore.Core {
	return lazyCore{Core: c.Core, fields: slices.Concat(c.fields, fields)}
}

// Check implements zapcore.Core.
func (c lazyCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return c.Core.With(c.fields).Check(entry, checked)
}
