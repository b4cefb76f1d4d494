//go:build e2e

package cluster

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    userGroups: ["system:serviceaccounts:` + Release + `"]
`

func (c *Cluster) auditLog() string { return filepath.Join(c.paths.memory(), "audit.log") }

// Refusals lists what the chart's accounts were forbidden to do since the last
// call. A sidecar that lacks a right often carries on, so no test would notice.
func (c *Cluster) Refusals() ([]string, error) {
	log, err := os.ReadFile(c.auditLog())
	if err != nil {
		return nil, err
	}
	// The last line may be half written.
	unread := log[c.audited : bytes.LastIndexByte(log, '\n')+1]
	c.audited += len(unread)
	var refusals []string
	for line := range bytes.Lines(unread) {
		var event struct {
			Verb, RequestURI, UserAgent string
			Annotations                 map[string]string
		}
		if err := json.Unmarshal(line, &event); err != nil {
			return nil, err
		}
		if event.Annotations["authorization.k8s.io/decision"] == "forbid" {
			refusals = append(refusals, fmt.Sprintf("%s: %s %s", event.UserAgent, event.Verb, event.RequestURI))
		}
	}
	slices.Sort(refusals)
	return slices.Compact(refusals), nil
}
