package metrics

import (
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
)

func TestAPanicIsContainedAndCounted(t *testing.T) {
	count := func() float64 {
		var metric dto.Metric
		if err := Panics.Write(&metric); err != nil {
			t.Fatal(err)
		}
		return metric.GetCounter().GetValue()
	}
	before := count()
	err := Contain(func() error { panic("odd object") })
	if err == nil || !strings.Contains(err.Error(), "odd object") || count() != before+1 {
		t.Errorf("got %v and %v more panics", err, count()-before)
	}
}
