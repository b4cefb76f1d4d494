package controller_test

import (
	"net/http"
	"testing"

	"github.com/platter-csi/platter/pkg/driver/controller"
)

const (
	statefulSets = "/apis/apps/v1/namespaces/shop/statefulsets"
	quotas       = "/api/v1/namespaces/shop/resourcequotas"
	limitRanges  = "/api/v1/namespaces/shop/limitranges"
)

func TestNewReplicaStartsAtTheSizeToWhichItsPeersHaveGrown(t *testing.T) {
	const (
		set  = `{"metadata": {"annotations": {%s}}, "spec": {"volumeClaimTemplates": [{"metadata": {"name": "pg-data"}}]}}`
		peer = `{"spec": {"capacity": {"storage": "50Gi"}, "claimRef": {"namespace": %q, "name": "pg-data-my-db-0"}},
			"status": {"phase": %q}}`
		growTo = `"platter-csi.github.io/grow-to": `
	)
	type replica struct {
		change  func(*apiServer)
		option  option
		wantGiB int64
	}
	put := func(collection, name, format string, args ...any) func(*apiServer) {
		return func(a *apiServer) { a.put(collection, name, format, args...) }
	}
	nothing, asked := func(*apiServer) {}, sized(10*gib, 0)
	scenarios(t, map[string]replica{
		"growth is on":       {nothing, asked, 50},
		"lower ceiling":      {put(statefulSets, "my-db", set, growTo+`"30Gi"`), asked, 30},
		"limit of the PVC":   {nothing, sized(10*gib, 20*gib), 20},
		"it asks for more":   {nothing, sized(60*gib, 0), 60},
		"block volume":       {nothing, using(block(writer)), 10},
		"growth is off":      {put(statefulSets, "my-db", set, ""), asked, 10},
		"no StatefulSet":     {func(a *apiServer) { a.delete(statefulSets, "my-db") }, asked, 10},
		"released peer":      {put(volumes, "peer", peer, "shop", "Released"), asked, 10},
		"another namespace":  {put(volumes, "peer", peer, "other", "Bound"), asked, 10},
		"quota of storage":   {put(quotas, "q", `{"spec": {"hard": {"requests.storage": "1Ti"}}}`), asked, 10},
		"quota of pods":      {put(quotas, "q", `{"spec": {"hard": {"pods": "5"}}}`), asked, 50},
		"LimitRange of PVCs": {put(limitRanges, "l", `{"spec": {"limits": [{"max": {"storage": "20Gi"}}]}}`), asked, 10},
		"off for this PVC": {put(claims, "pg-data-my-db-1",
			`{"metadata": {"annotations": {`+growTo+`"off"}}, "spec": {"storageClassName": "fast"}}`), asked, 10},
		"quotas cannot be read": {func(a *apiServer) {
			a.locked(func() { a.refuse["GET "+quotas] = http.StatusForbidden })
		}, asked, 10},
	}, func(r *rig, c replica) {
		a := r.inCluster("a", controller.Config{})
		a.put(classes, "fast", `{}`)
		a.put(statefulSets, "my-db", set, growTo+`"1Ti"`)
		a.put(volumes, "peer", peer, "shop", "Bound")
		a.put(claims, "pg-data-my-db-1", `{"spec": {"storageClassName": "fast"}}`)
		c.change(a)
		for range 2 {
			r.equal(r.create("data", claim("pg-data-my-db-1"), asked, c.option).GetCapacityBytes(), c.wantGiB*gib)
		}
	})
}
