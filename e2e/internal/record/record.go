// Package record stores what KubeVirt wrote to one VMI and its launcher Pods. e2e/cluster makes
// records on a real cluster, and e2e/scenarios replays them.
//
// A record is a file with one Step on each line, in the order in which a watcher saw them.
package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	kubevirtv1 "kubevirt.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Step is one write to the VMI or a Pod, or one change in whether the guest answers.
type Step struct {
	// Milliseconds count from the start of the record. What existed before has 0.
	Milliseconds int64 `json:"ms"`
	// KubeVirt is the version that was recorded. Only the first step has it.
	KubeVirt string `json:"kubevirt,omitempty"`

	// VMI or Pod names the object that was written.
	VMI string `json:"vmi,omitempty"`
	Pod string `json:"pod,omitempty"`
	// Patch is a JSON merge patch on the object's previous version.
	Patch json.RawMessage `json:"patch,omitempty"`
	// Gone says that the object was removed.
	Gone bool `json:"gone,omitempty"`

	// Answers is an address at which the guest began to answer, and Silent one at which it stopped.
	Answers string `json:"answers,omitempty"`
	Silent  string `json:"silent,omitempty"`
}

// Versions holds the latest JSON of each object of a record, by kind and name.
type Versions map[[2]string][]byte

func (v Versions) previous(step Step) []byte {
	if data, found := v[[2]string{step.VMI, step.Pod}]; found {
		return data
	}
	return []byte("{}")
}

// Diff returns the step that leads to this version of a VMI or a Pod. Its Patch is nil if none of
// the fields that records keep has changed.
func (v Versions) Diff(object client.Object) (step Step, err error) {
	switch typed := object.(type) {
	case *kubevirtv1.VirtualMachineInstance:
		step.VMI, object = typed.Name, trimVMI(typed)
	case *corev1.Pod:
		step.Pod, object = typed.Name, trimPod(typed)
	default:
		return step, fmt.Errorf("a record cannot hold a %T", object)
	}
	data, err := json.Marshal(object)
	if err != nil || bytes.Equal(data, v.previous(step)) {
		return step, err
	}
	step.Patch, err = jsonpatch.CreateMergePatch(v.previous(step), data)
	v[[2]string{step.VMI, step.Pod}] = data
	return step, err
}

// Apply returns the VMI or the Pod as it is after a step that has a Patch.
func (v Versions) Apply(step Step) (client.Object, error) {
	data, err := jsonpatch.MergePatch(v.previous(step), step.Patch)
	if err != nil {
		return nil, err
	}
	v[[2]string{step.VMI, step.Pod}] = data
	var object client.Object = &corev1.Pod{}
	if step.VMI != "" {
		object = &kubevirtv1.VirtualMachineInstance{}
	}
	return object, json.Unmarshal(data, object)
}

// Save writes a record to a file.
func Save(path string, steps []Step) error {
	var lines bytes.Buffer
	for _, step := range steps {
		if err := json.NewEncoder(&lines).Encode(step); err != nil {
			return err
		}
	}
	return os.WriteFile(path, lines.Bytes(), 0o644)
}

// Load reads a record from a file.
func Load(path string) ([]Step, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var steps []Step
	for decoder := json.NewDecoder(bytes.NewReader(data)); decoder.More(); {
		var step Step
		if err := decoder.Decode(&step); err != nil {
			return nil, fmt.Errorf("%s: step %d: %w", path, len(steps)+1, err)
		}
		steps = append(steps, step)
	}
	return steps, nil
}
