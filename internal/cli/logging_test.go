package cli

import (
	"testing"

	uberzap "go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"
)

func TestLoggersWithOneParentKeepTheirOwnFields(t *testing.T) {
	core, logged := observer.New(zapcore.InfoLevel)
	parent := uberzap.New(lazyCore{Core: core}).With(uberzap.String("tenant", "shop"))
	web, mail := parent.With(uberzap.String("twin", "web")), parent.With(uberzap.String("twin", "mail"))
	web.Info("web")
	mail.Info("mail")
	mail.Debug("hidden")
	if logged.Len() != 2 {
		t.Fatalf("%d lines were logged, want 2", logged.Len())
	}
	for _, line := range logged.All() {
		if fields := line.ContextMap(); len(line.Context) != 2 || fields["tenant"] != "shop" ||
			fields["twin"] != line.Message {
			t.Errorf("the line %q has the fields %v", line.Message, fields)
		}
	}
}
