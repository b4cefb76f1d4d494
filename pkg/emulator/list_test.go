package emulator_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/platter-csi/platter/pkg/emulator"
)

// names lists one page.
func (c cloud) names(request string) (names, token string) {
	c.t.Helper()
	r := c.call(request, "")
	if outcome := c.await(r); outcome != "ok" {
		return outcome, ""
	}
	var items []struct{ Name string }
	if r.Items != nil {
		check(c.t, json.Unmarshal(r.Items, &items))
	}
	for _, item := range items {
		names += " " + item.Name
	}
	return strings.TrimSpace(names), r.NextPageToken
}

func filtered(filter string) string { return "GET " + inA + "/disks?filter=" + url.QueryEscape(filter) }

func TestFiltersInBothDialects(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		c.addDisk(emulator.DiskSpec{Name: "a", SizeGiB: 9, Labels: map[string]string{"team": "db"}})
		c.addDisk(emulator.DiskSpec{Name: "ab", SizeGiB: 10, Labels: map[string]string{"team": "web"}})
		c.addDisk(emulator.DiskSpec{Name: "b", SizeGiB: 100, AttachedTo: c.addInstance(emulator.InstanceSpec{Name: "vm"})})
		for filter, want := range map[string]string{
			`name eq a`:                            "a",
			`name eq .*b$`:                         "ab b",
			`name ne ".*b"`:                        "a vm",
			`name eq '(a|b)'`:                      "a b",
			`(name eq (a|ab)) (sizeGb ne 9)`:       "ab",
			`users eq .*/instances/vm`:             "b vm",
			`name=ab`:                              "ab",
			`sizeGb > 9 AND sizeGb <= 10`:          "ab vm",
			`labels.team:*`:                        "a ab",
			`labels.team != "db"`:                  "ab b vm",
			`(name = a) OR (name = b) (sizeGb<10)`: "a",
			`status != READY`:                      "",
			`(name eq a) (sizeGb = 9)`:             "400 invalid",
			`(name eq a) OR (name eq b)`:           "400 invalid",
			`colour = red`:                         "400 invalid",
			`name eq "a("`:                         "400 invalid",
			`(name = a`:                            "400 invalid",
			`name =`:                               "400 invalid",
		} {
			got, _ := c.names(filtered(filter))
			c.equal(filter, got, want)
		}
	})
}

func TestBatchesOfNamesMatchAsRegularExpressionsDo(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		var all []emulator.Disk
		for _, name := range []string{"a", "a-b", "ab", "b", "ba", "disks"} {
			all = append(all, c.disk(c.addDisk(emulator.DiskSpec{Name: name})))
		}
		for _, head := range []string{"", ".*", ".*/disks/.*", ".*/disks/a.*", "h.*", "x.*", ".*/disks/"} {
			for _, tail := range []string{"b", "(a|b)", "(a-b|/ab|ba)", "(/a|)", "(disks/a|disks)"} {
				var want []string
				for _, d := range all {
					if regexp.MustCompile("^" + head + tail + "$").MatchString(d.SelfLink) {
						want = append(want, d.Name)
					}
				}
				got, _ := c.names(filtered(`selfLink eq "` + head + tail + `"`))
				c.equal(head+tail, got, strings.Join(want, " "))
			}
		}
	})
}

func TestPagesSurviveChangesBetweenThem(t *testing.T) {
	inCloud(t, emulator.Config{}, func(c cloud) {
		for _, name := range []string{"b", "e", "c", "d"} {
			c.addDisk(emulator.DiskSpec{Name: name})
		}
		const list = "GET " + inA + "/disks?maxResults=2"
		newest, token := c.names(list + "&orderBy=creationTimestamp+desc")
		oldest, _ := c.names(list + "&orderBy=creationTimestamp+desc&pageToken=" + token)
		c.equal("newest first", newest+" "+oldest, "d c e b")

		first, token := c.names(list)
		c.addDisk(emulator.DiskSpec{Name: "a"})
		check(c.t, c.DeleteDisk(inA+"/disks/d"))
		second, end := c.names(list + "&pageToken=" + token)
		c.equal("pages", []string{first, second, end}, []string{"b c", "e", ""})

		for _, query := range []string{
			"pageToken=nonsense", "maxResults=501", "orderBy=name&filter=name%3Da", "fields=items(name",
		} {
			c.expect("400 invalid", "GET "+inA+"/disks?"+query, "")
		}
		c.expect("400 invalid", "GET "+inB+"/disks?pageToken="+token, "")
	})
}

func TestFieldsTrimAnAnswerAndNothingElse(t *testing.T) {
	inCloud(t, emulator.Config{Zones: []string{zoneA}}, func(c cloud) {
		vm := c.addInstance(emulator.InstanceSpec{Name: "vm"})
		c.addDisk(emulator.DiskSpec{Name: "data", Labels: map[string]string{"a": "1", "b": "2"}})
		whole := c.text("GET " + vm)
		for request, want := range map[string]string{
			inA + "/disks?maxResults=1&fields=items(name,labels/a)": `{"items":[{"name":"data","labels":{"a":"1"}}]}`,
			inA + "/disks?fields=items/name,items/sizeGb": `{"items":[{"name":"data","sizeGb":"10"},` +
				`{"name":"vm","sizeGb":"10"}]}`,
			vm + "?fields=disks(boot,index)": `{"disks":[{"index":0,"boot":true}]}`,
			"projects/sandbox/aggregated/disks?fields=items/*/disks/name": `{"items":{"regions/us-central1":{},` +
				`"zones/us-central1-a":{"disks":[{"name":"data"},{"name":"vm"}]}}}`,
		} {
			c.equal(request, c.text("GET "+request), want)
		}
		c.equal("the instance afterwards", c.text("GET "+vm), whole)
	})
}

func TestFiltersThatDiscardMuchDrawOnABudget(t *testing.T) {
	inCloud(t, emulator.Config{RateQuota: emulator.RateQuota{FilterBudget: 25_000}}, func(c cloud) {
		for i := range 10_001 {
			c.addDisk(emulator.DiskSpec{Name: fmt.Sprintf("d%05d", i)})
		}
		const cheap, dear, refused = "name eq d00000", "name eq missing", "403 rateLimitExceeded"
		for _, step := range [][2]string{
			{dear, "ok"}, {dear, "ok"}, {cheap, "ok"}, {dear, refused}, {cheap, refused}, {"", "ok"},
		} {
			c.expect(step[1], filtered(step[0]), "")
		}
		time.Sleep(time.Minute)
		c.expect("ok", filtered(dear), "")
	})
}

func BenchmarkAProjectOf100000Disks(b *testing.B) {
	e := emulator.New(emulator.Config{RateQuota: emulator.RateQuota{FilterBudget: 1 << 30}})
	defer e.Close()
	for i := range 100_000 {
		if _, err := e.AddDisk(emulator.DiskSpec{Name: fmt.Sprintf("pvc-%08x", uint32(i)*2654435761)}); err != nil {
			b.Fatal(err)
		}
	}
	for name, query := range map[string]string{
		"get": "/pvc-00000000", "page": "", "masked page": "?fields=items(name,sizeGb,users)",
		"filter": "?filter=" + url.QueryEscape(`name eq ".*(pvc-00000000|pvc-00000001)"`),
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				answer, err := e.Client().Get("http://emulator.invalid/compute/v1/" + inA + "/disks" + query)
				if err != nil || answer.StatusCode != http.StatusOK {
					b.Fatal(answer, err)
				}
				answer.Body.Close()
			}
		})
	}
}
