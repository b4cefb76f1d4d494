package placement_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/platter-csi/platter/internal/placement"
	"github.com/platter-csi/platter/pkg/cloud"
)

func zones(letters string) (names []string) {
	for _, letter := range letters {
		names = append(names, "us-central1-"+string(letter))
	}
	return names
}

func TestAgreesWithTheInTreeProvisioner(t *testing.T) {
	for _, c := range []struct{ claim, zones, node, want string }{
		{"postgres", "abc", "", "b"},
		{"my-claim", "abc", "", "a"},
		{"data-zk-0", "abc", "", "c"},
		{"data-web-0", "abc", "", "a"},
		{"data-web-1", "abc", "", "b"},
		{"logs-web-1", "abc", "", "b"},
		{"data-my-web-1", "abc", "", "b"},
		{"data-web-2", "abc", "", "c"},
		{"web-007", "abc", "", "b"},
		{"data-web-4000000000", "abc", "", "a"},
		{"data-web-4294967296", "abc", "", "b"},
		{"data-kafka-5", "fcab", "", "c"},
		{"data-web-0", "abc", "", "ab"},
		{"data-web-1", "abc", "", "ac"},
		{"data-web-2", "abc", "", "bc"},
		{"data-kafka-1", "abcf", "", "af"},
		{"data-web-1", "abcf", "f", "bf"},
	} {
		got, err := placement.Choose(placement.Request{
			Name: c.claim, Regional: len(c.want) == 2, Requisite: zones(c.zones), Selected: strings.Join(zones(c.node), ""),
		})
		if err != nil || !slices.Equal(got, zones(c.want)) {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}

func TestOrdinalsGoRoundTheZonesWithNodes(t *testing.T) {
	var got []string
	for ordinal := range 4 {
		chosen, _ := placement.Choose(placement.Request{
			Name: fmt.Sprint("data-web-", ordinal), Allowed: zones("abc"), WithNodes: zones("acf"),
		})
		got = append(got, chosen...)
	}
	if want := zones("caca"); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRulesHoldForAnyRequest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	all := append(zones("abcf"), "europe-west1-b", "europe-west1-c")
	some := func(most int) (chosen []string) {
		for _, i := range random.Perm(len(all))[:random.IntN(most+1)] {
			chosen = append(chosen, all[i])
		}
		return chosen
	}
	placed := 0
	for i := range 5000 {
		r := placement.Request{
			Name: fmt.Sprint("data-set-", i), Regional: i%2 == 0,
			Allowed: some(6), Requisite: some(6), WithNodes: some(6), Fallback: some(2), Selected: strings.Join(some(1), ""),
		}
		if i%5 == 0 {
			r.Source = some(1)
		}
		got, err := placement.Choose(r)
		if err != nil {
			continue
		}
		placed++
		if rule := brokenRule(r, got); rule != "" {
			t.Fatalf("%s: %+v gave %v", rule, r, got)
		}
		for _, list := range [][]string{r.Allowed, r.Requisite, r.WithNodes, r.Fallback} {
			slices.Reverse(list)
		}
		if again, _ := placement.Choose(r); !slices.Equal(again, got) {
			t.Fatalf("%+v gave %v, and in another order %v", r, again, got)
		}
	}
	if placed < 2500 {
		t.Errorf("only %d requests were placed", placed)
	}
}

func brokenRule(r placement.Request, got []string) string {
	within := func(list []string) func(string) bool {
		return func(zone string) bool { return len(list) == 0 || slices.Contains(list, zone) }
	}
	first, _ := cloud.RegionOf(got[0])
	last, _ := cloud.RegionOf(got[len(got)-1])
	candidateHasNodes := slices.ContainsFunc(r.WithNodes, func(zone string) bool {
		return within(r.Allowed)(zone) && within(r.Requisite)(zone)
	})
	switch {
	case r.Regional != (len(got) == 2) || r.Regional == (got[0] == got[len(got)-1]) || first != last:
		return "a disk has one zone, or two of one region"
	case !within(r.Allowed)(got[0]) || !within(r.Allowed)(got[len(got)-1]):
		return "the class bounds every replica"
	case !slices.ContainsFunc(got, within(r.Requisite)):
		return "a requisite zone is used"
	case len(r.Source) > 0 && !slices.Contains(got, r.Source[0]):
		return "a clone is where its source is"
	case len(r.Source) == 0 && r.Selected != "" && !slices.Contains(got, r.Selected):
		return "the scheduler is not overridden"
	case len(r.Source) == 0 && r.Selected == "" && candidateHasNodes && !slices.ContainsFunc(got, within(r.WithNodes)):
		return "a zone with nodes is used"
	}
	return ""
}
