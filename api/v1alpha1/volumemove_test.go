package v1alpha1_test

import (
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/randfill"
	"sigs.k8s.io/yaml"

	"github.com/platter-csi/platter/api/v1alpha1"
)

// testdata/stored.yaml has every field, as clusters hold it. Add to it, and change nothing in it.
func TestAStoredMoveIsReadAndWrittenBackWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/stored.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var move v1alpha1.VolumeMove
	var want, got any
	if err := errors.Join(yaml.UnmarshalStrict(stored, &move), yaml.Unmarshal(stored, &want)); err != nil {
		t.Fatal(err)
	}
	written, err := json.Marshal(move)
	if err := errors.Join(err, json.Unmarshal(written, &got)); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if disks := move.Disks(); len(disks) != 2 || disks[1] != move.Status.Volumes[0].Target.Disk ||
		!move.Holds("data-db-0") {
		t.Errorf("it holds %v", disks)
	}
	if move.Status.Phase = v1alpha1.Finished; len(move.Disks()) > 0 || move.Holds("data-db-0") {
		t.Error("a finished move still holds something")
	}
}

func TestACopySharesNoMemory(t *testing.T) {
	filler := func() *randfill.Filler { return randfill.NewWithSeed(1).NilChance(0).NumElements(1, 1) }
	var list, want v1alpha1.VolumeMoveList
	filler().Fill(&list)
	filler().Fill(&want)
	scribble(reflect.ValueOf(list.DeepCopyObject()))
	if !reflect.DeepEqual(list, want) {
		t.Error(cmp.Diff(want, list))
	}
}

// scribble clears all that can be reached from v.
func scribble(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		scribble(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			scribble(v.Index(i))
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				scribble(value)
			}
		}
	case reflect.Map:
		v.Clear()
	}
	if v.CanSet() {
		v.SetZero()
	}
}
