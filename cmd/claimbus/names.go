package main

import (
	"fmt"
	"path"
	"regexp"
	"strings"
	"unicode"
)

const (
	maxNameBytes      = 255
	maxExtensionBytes = 32
)

var windowsDevice = regexp.MustCompile(`(?i)^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³]) *(\.|$)`)

// safeName turns whatever a sender wrote into the name of a visible file
// directly inside a folder.
func safeName(name string, windows bool) string {
	name = strings.TrimRight(name, `/\`)
	name = name[strings.LastIndexAny(name, `/\`)+1:]
	name = strings.Map(func(r rune) rune {
		joiner := unicode.Is(unicode.Join_Control, r) // part of Persian words and of emoji
		if !unicode.IsGraphic(r) && !joiner || windows && strings.ContainsRune(`<>:"|?*`, r) {
			return '_'
		}
		return r
	}, strings.ToValidUTF8(name, "_"))
	name = strings.TrimSpace(name)
	if windows {
		name = strings.TrimRight(name, ". ")
	}
	switch {
	case strings.Trim(name, ".\u200c\u200d") == "":
		return "unnamed"
	case name[0] == '.' || windows && windowsDevice.MatchString(name):
		return "_" + name // nor can it then be a shell's start-up file
	}
	return name
}

// numbered returns the nth form of a name: a.txt, then "a (2).txt". It is cut
// to the length that file systems take.
func numbered(name string, n int) string {
	ending := path.Ext(name)
	if stem := strings.TrimSuffix(name, ending); path.Ext(stem) == ".tar" {
		ending = ".tar" + ending
	}
	if len(ending) > maxExtensionBytes {
		ending = ""
	}
	stem := strings.TrimSuffix(name, ending)
	if n > 1 {
		ending = fmt.Sprintf(" (%d)%s", n, ending)
	}
	return strings.ToValidUTF8(stem[:min(len(stem), maxNameBytes-len(ending))], "") + ending
}
