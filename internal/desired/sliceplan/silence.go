package sliceplan

import (
	"slices"
	"time"

	"github.com/kvfleet/kvfleet/internal/model"
)

// storedAnswers are the words for how a guest used to answer. They are stored on slices.
var storedAnswers = [...]string{
	model.Refused: "refused", model.Connected: "connected", model.Unavailable: "503", model.OK: "200",
}

// witnessAfter is how long a guest that has just begun to answer must go on, before it shows that kvfleet can reach
// the guests. When kvfleet's own network comes back, its guests answer again a moment apart.
const witnessAfter = 4 * time.Second

// holdSilent holds back the VMs that have stopped answering, if another endpoint has answered since. So a replica
// that loses its own network holds nothing.
func (s *endpointSet) holdSilent(chosen []*choice) {
	results := make([]model.ProbeResult, len(chosen))
	checked := make([]bool, len(chosen))
	for i, c := range chosen {
		if probe, possible := s.livenessProbe(c); possible {
			s.plan.probes = append(s.plan.probes, probe)
			results[i], checked[i] = s.resultOf(probe), true
		}
	}
	for i, c := range chosen {
		if !checked[i] {
			continue
		}
		result := results[i]
		usual, wasSilent := s.storedUsualAnswer(c)
		switch {
		case wasSilent && !s.answersAs(result, usual):
		case result.Silent() && s.hasWitness(results, result.Since):
			usual = result.Usual
		default:
			continue
		}
		c.hold = max(c.hold, silent)
		put(&s.plan.annotations.silent, c.VM, storedAnswers[usual])
	}
}

func (s *endpointSet) storedUsualAnswer(c *choice) (usual model.Answer, found bool) {
	word := s.stored.silent[c.VM]
	index := slices.Index(storedAnswers[:], word)
	if c.isNew || word == "" || index < 0 {
		return model.Pending, false
	}
	return model.Answer(index), true
}

// answersAs is false for a guest that is booting, which refuses connections long before it forwards any.
func (s *endpointSet) answersAs(result model.ProbeResult, usual model.Answer) bool {
	if !result.Answers() {
		return false
	}
	return result.Answer >= usual || s.hasPassed(result.Since, model.AnswerSettlesAfter)
}

// hasWitness reports whether a guest has answered since another was found to be silent.
func (s *endpointSet) hasWitness(results []model.ProbeResult, silentSince time.Time) bool {
	return slices.ContainsFunc(results, func(other model.ProbeResult) bool {
		if !other.Answers() || !other.LastAnswered.After(silentSince) {
			return false
		}
		return other.Since.Before(silentSince) || s.hasPassed(other.Since, witnessAfter)
	})
}
