package console

import (
	"slices"
	"strings"
)

const (
	contextLines = 3
	// maxCompared bounds the table of the comparison. Past it, all the lines from
	// the first change to the last are shown as replaced.
	maxCompared = 1 << 20
)

// diffLine is a line of a difference. Kind is "added", "removed", "same", or
// "skipped" for a run of lines far from any change.
type diffLine struct{ Kind, Text string }

func lines(text string) []string {
	if text == "" {
		return nil
	}
	return strings.Split(text, "\n")
}

// diff returns nil for equal texts.
func diff(before, after string) []diffLine {
	if before == after {
		return nil
	}
	a, b := lines(before), lines(after)
	head, tail := 0, 0
	for head < min(len(a), len(b)) && a[head] == b[head] {
		head++
	}
	for head+tail < min(len(a), len(b)) && a[len(a)-1-tail] == b[len(b)-1-tail] {
		tail++
	}
	changed := compare(a[head:len(a)-tail], b[head:len(b)-tail])
	return nearChanges(slices.Concat(marked("same", a[:head]), changed, marked("same", a[len(a)-tail:])))
}

func marked(kind string, texts []string) (out []diffLine) {
	for _, text := range texts {
		out = append(out, diffLine{kind, text})
	}
	return out
}

// compare keeps a longest common subsequence.
func compare(a, b []string) (out []diffLine) {
	if int64(len(a))*int64(len(b)) > maxCompared {
		return append(marked("removed", a), marked("added", b)...)
	}
	common := make([][]int32, len(a)+1) // common[i][j] is its length for a[i:] and b[j:]
	common[len(a)] = make([]int32, len(b)+1)
	for i := range slices.Backward(a) {
		common[i] = make([]int32, len(b)+1)
		for j := range slices.Backward(b) {
			if a[i] == b[j] {
				common[i][j] = common[i+1][j+1] + 1
			} else {
				common[i][j] = max(common[i+1][j], common[i][j+1])
			}
		}
	}
	i, j := 0, 0
	for i < len(a) && j < len(b) {
		switch {
		case a[i] == b[j]:
			out = append(out, diffLine{"same", a[i]})
			i++
			j++
		case common[i+1][j] >= common[i][j+1]:
			out = append(out, diffLine{"removed", a[i]})
			i++
		default:
			out = append(out, diffLine{"added", b[j]})
			j++
		}
	}
	return slices.Concat(out, marked("removed", a[i:]), marked("added", b[j:]))
}

func nearChanges(all []diffLine) (out []diffLine) {
	for i, line := range all {
		around := all[max(0, i-contextLines):min(len(all), i+contextLines+1)]
		switch {
		case slices.ContainsFunc(around, func(l diffLine) bool { return l.Kind != "same" }):
			out = append(out, line)
		case len(out) == 0 || out[len(out)-1].Kind != "skipped":
			out = append(out, diffLine{Kind: "skipped"})
		}
	}
	return out
}
