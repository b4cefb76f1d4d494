package controller_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/platter-csi/platter/pkg/cloud"
	"github.com/platter-csi/platter/pkg/driver"
	"github.com/platter-csi/platter/pkg/driver/controller"
)

const (
	filledAnnotation = "platter-csi.github.io/allowed-topologies"
	selectedNode     = "volume.kubernetes.io/selected-node"
)

func allowing(zones ...string) string {
	list, _ := json.Marshal(zones)
	return fmt.Sprintf(`[{"matchLabelExpressions":[{"key":%q,"values":%s}]}]`, driver.ZoneKey, list)
}

// fillingClasses starts the loop that fills in allowedTopologies, and returns a way to read them from the class "db".
func (r *rig) fillingClasses() (a *apiServer, terms func() string) {
	a = r.apiServer()
	kubernetes := must(a.connect())(r)
	r.restart(controller.Config{Cluster: kubernetes})
	go kubernetes.FillAllowedTopologies(r.Context())
	return a, func() string {
		synctest.Wait()
		var text []byte
		a.locked(func() { text, _ = json.Marshal(a.objects[classes+"/db"]["allowedTopologies"]) })
		return string(text)
	}
}

func TestAllowedZonesAreCopiedForTheScheduler(t *testing.T) {
	type stored struct {
		provisioner, parameters string
		// terms and filled are the class's allowedTopologies, and the annotation from an earlier fill.
		terms, filled string
		want          string
		patches       int
	}
	const ours, none = cloud.DefaultDriverName, "null"
	a, b, c := zone("a"), zone("b"), zone("c")
	inAB := fmt.Sprintf(`"Zones": "%s, %s"`, b, a)
	pooled := `"type": "hyperdisk-balanced", "storage-pools": "projects/p/zones/` + b + `/storagePools/pool"`
	scenarios(t, map[string]stored{
		"left out":                        {ours, inAB, none, "", allowing(a, b), 1},
		"zones of pools":                  {ours, pooled, none, "", allowing(b), 1},
		"already filled":                  {ours, inAB, allowing(a, b), a + "," + b, allowing(a, b), 0},
		"removed by a sync from Git":      {ours, inAB, none, a + "," + b, allowing(a, b), 1},
		"created again with other zones":  {ours, inAB, allowing(c), c, allowing(a, b), 1},
		"created again without zones":     {ours, "", allowing(c), c, none, 1},
		"written by the user":             {ours, inAB, allowing(a, b, c), "", allowing(a, b, c), 0},
		"edited by the user after a fill": {ours, inAB, allowing(a), a + "," + b, allowing(a), 0},
		"any zone":                        {ours, `"type": "pd-ssd"`, none, "", none, 0},
		"mistyped":                        {ours, `"zones": "us-central1"`, none, "", none, 0},
		"in-tree":                         {"kubernetes.io/gce-pd", inAB, none, "", none, 0},
		"another driver's":                {"platter.example.com", inAB, none, "", none, 0},
	}, func(r *rig, c stored) {
		api, terms := r.fillingClasses()
		api.put(classes, "db", `{"metadata": {"annotations": {%q: %q}}, "provisioner": %q, "parameters": {%s},
			"allowedTopologies": %s}`, filledAnnotation, c.filled, c.provisioner, c.parameters, c.terms)
		time.Sleep(time.Minute)
		r.equal(terms(), c.want)
		api.locked(func() { r.equal(api.requests["PATCH "+classes+"/db"], c.patches) })
	})
}

func TestUsersTermsAreLimitedOnceTheSchedulerChoosesAZoneThatTheClassRulesOut(t *testing.T) {
	a, b, c := zone("a"), zone("b"), zone("c")
	inPool := func(zones string) string {
		return fmt.Sprintf(`{"matchLabelExpressions":[{"key":"pool","values":["db"]},{"key":%q,"values":[%s]}]}`,
			driver.ZoneKey, zones)
	}
	either := func(terms ...string) string { return "[" + strings.Join(terms, ",") + "]" }
	qa, qb, qc := strconv.Quote(a), strconv.Quote(b), strconv.Quote(c)
	type terms struct{ written, limited string }
	scenarios(t, map[string]terms{
		"one term":              {allowing(a, b, c), allowing(b)},
		"a term for each zone":  {either(inPool(qa), inPool(qb)), either(inPool(qb))},
		"terms that become one": {either(inPool(qa+","+qb), inPool(qb+","+qc)), either(inPool(qb))},
		"no zone in common":     {allowing(a), allowing(a)},
	}, func(r *rig, want terms) {
		api, terms := r.fillingClasses()
		api.addNode("node-a", "a")
		api.put(classes, "db", `{"provisioner": %q, "parameters": {"zone": %q}, "allowedTopologies": %s}`,
			cloud.DefaultDriverName, b, want.written)
		api.put(claims, "data", `{"metadata": {"annotations": {%q: "node-a"}}, "spec": {"storageClassName": "db"}}`,
			selectedNode)
		time.Sleep(time.Minute)
		r.equal(terms(), want.written)

		r.fails(r.tryCreate("data", claim("data"), class("zone", b), offered("a b")), codes.ResourceExhausted)
		api.put(claims, "data", `{"spec": {"storageClassName": "db"}}`) // as the provisioner does
		time.Sleep(time.Minute)
		r.equal(terms(), want.limited)

		// The class is exported, and created again for any zone.
		api.locked(func() {
			exported := maps.Clone(api.objects[classes+"/db"])
			exported["metadata"] = maps.Clone(exported["metadata"].(object))
			delete(exported, "parameters")
			api.store(classes, "db", exported)
		})
		r.equal(terms(), want.written)
	})
}

func TestAllowedZonesAreCopiedOnceThePatchIsPermitted(t *testing.T) {
	scenario(t, func(r *rig) {
		api, terms := r.fillingClasses()
		api.locked(func() { api.refuse["PATCH "+classes+"/db"] = http.StatusForbidden })
		api.put(classes, "db", `{"provisioner": %q, "parameters": {"zone": %q}}`, cloud.DefaultDriverName, zone("a"))
		time.Sleep(time.Hour)
		r.equal(terms(), "null")
		api.locked(func() { clear(api.refuse) })
		time.Sleep(time.Minute)
		r.equal(terms(), allowing(zone("a")))
	})
}

func TestZoneOfAnAlreadySelectedNodeIsListedUntilTheProvisionerLetsItGo(t *testing.T) {
	scenario(t, func(r *rig) {
		api, terms := r.fillingClasses()
		for _, letter := range []string{"a", "b", "c"} {
			api.addNode("node-"+letter, letter)
		}
		selecting := func(name, class, node, volume string) {
			api.put(claims, name, `{"metadata": {"annotations": {%q: %q}},
				"spec": {"storageClassName": %q, "volumeName": %q}}`, selectedNode, node, class, volume)
		}
		for i := range 150 { // more than a page
			selecting(fmt.Sprint("bound-", i), "db", "node-c", "pv")
		}
		selecting("other", "any", "node-c", "")
		api.put(classes, "db", `{"provisioner": %q, "parameters": {"zone": %q}}`, cloud.DefaultDriverName, zone("b"))
		r.equal(terms(), allowing(zone("b")))

		selecting("lagging", "db", "node-a", "")
		time.Sleep(time.Second)
		r.equal(terms(), allowing(zone("a"), zone("b")))
		time.Sleep(time.Hour)
		r.equal(terms(), allowing(zone("a"), zone("b")))

		selecting("lagging", "db", "", "")
		time.Sleep(time.Minute)
		r.equal(terms(), allowing(zone("b")))

		time.Sleep(5 * time.Minute)
		api.locked(func() { clear(api.requests) })
		time.Sleep(time.Hour)
		api.locked(func() { r.equal(api.requests["GET "+claims], 0) })
	})
}
