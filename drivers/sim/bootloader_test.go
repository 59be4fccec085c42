package sim_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/leakloop/leakloop/drivers/sim"
)

func blank(t *testing.T, s sim.Settings) *sim.Bench {
	t.Helper()
	b := must(sim.New(s, 7372800, 1))(t)
	check(t, b.Port.SetMode(115200, true))
	return b
}

// converse plays exchanges of the form "sent > received", in hex and separated by commas.
// It returns the time from the start of the last one to the end of its reply.
func converse(t *testing.T, b *sim.Bench, script string) (took time.Duration) {
	t.Helper()
	for exchange := range strings.SplitSeq(script, ",") {
		sent, want, _ := strings.Cut(strings.Join(strings.Fields(exchange), ""), ">")
		start := b.Now()
		must(b.Port.Write(must(hex.DecodeString(sent))(t)))(t)
		var got []byte
		for buffer := make([]byte, 64); ; {
			n, err := b.Port.Read(buffer, b.Now().Add(time.Second))
			if errors.Is(err, os.ErrDeadlineExceeded) {
				break
			}
			check(t, err)
			got, took = append(got, buffer[:n]...), b.Now().Sub(start)
		}
		if !bytes.Equal(got, must(hex.DecodeString(want))(t)) {
			t.Fatalf("%s drew % X, want %s", sent, got, want)
		}
	}
	return took
}

const (
	writeDeadBeef = "31 CE > 79, 08 00 08 00 00 > 79, 07 DE AD BE EF 01 02 FF FF 26 >"
	readBack      = "11 EE > 79, 08 00 08 00 00 > 79, 05 FA > 79"
	erasePages    = "44 BB > 79, 00 01 00 01 00 02 02 > 79"
)

func TestBootloaderExchanges(t *testing.T) {
	for name, script := range map[string]string{
		// What stm32flash 0.7 sends, and accepts.
		"connect": "01 FE > 79 31 00 00 79, 00 FF > 79 0B 31 00 01 02 11 21 31 44 63 73 82 92 79, 02 FD > 79 01 04 22 79",
		"flash":   erasePages + "," + writeDeadBeef + "79," + readBack + "DE AD BE EF 01 02",

		"already synchronised":    "7F >, 7F > 1F, 02 FD > 79 01 04 22 79",
		"bad command":             "11 11 > 1F, 43 BC > 1F",
		"bad checksums":           "11 EE > 79, 08 00 08 00 01 > 1F, 31 CE > 79, 08 00 08 00 00 > 79, 03 01 02 03 04 00 > 1F, 44 BB > 79, 00 00 00 01 00 > 1F",
		"write needs an erase":    writeDeadBeef + "79," + writeDeadBeef + "1F," + erasePages + "," + readBack + "FF FF FF FF FF FF," + writeDeadBeef + "79",
		"mass erase":              writeDeadBeef + "79, 44 BB > 79, FF FF 00 > 79," + readBack + "FF FF FF FF FF FF",
		"no page 128":             "44 BB > 79, 00 00 00 80 80 > 1F",
		"whole words only":        "31 CE > 79, 08 00 08 02 02 > 1F, 31 CE > 79, 08 00 08 00 00 > 79, 01 01 02 02 > 1F",
		"the ROM's own SRAM":      "31 CE > 79, 20 00 13 FC CF > 1F, 31 CE > 79, 20 00 14 00 34 > 79, 03 01 02 03 04 07 > 79",
		"the end of SRAM":         "31 CE > 79, 20 00 9F FC 43 > 79, 07 00 00 00 00 00 00 00 00 07 > 1F",
		"no CCM, no option bytes": "31 CE > 79, 10 00 00 00 10 > 1F, 31 CE > 79, 1F FF F8 00 18 > 1F",
		"flash size":              "11 EE > 79, 1F FF F7 CC DB > 79, 01 FE > 79 00 01",
		"read protection": writeDeadBeef + "79, 82 7D > 79 79, 7F > 79, 11 EE > 1F, 31 CE > 1F, 21 DE > 1F, 44 BB > 1F, 02 FD > 79 01 04 22 79," +
			"92 6D > 79 79, 02 FD >, 7F > 79," + readBack + "FF FF FF FF FF FF",
		"write protection is silent": "63 9C > 79, 00 00 00 > 79, 7F > 79," + writeDeadBeef + "79," + readBack + "FF FF FF FF FF FF," +
			"73 8C > 79 79, 7F > 79," + writeDeadBeef + "79," + readBack + "DE AD BE EF 01 02",
		"bytes are lost while it erases": "44 BB > 79, 00 00 00 01 01 02 FD > 79",
	} {
		t.Run(name, func(t *testing.T) { converse(t, blank(t, sim.Defaults()), "7F > 79,"+script) })
	}
}

func TestBootloaderNeedsEvenParityAndOneSpeed(t *testing.T) {
	b := blank(t, sim.Defaults())
	for _, step := range []struct {
		baud   int
		even   bool
		script string
	}{
		{115200, false, "7F >"}, {230400, true, "7F >"}, {57600, true, "00 FF >, 7F > 79"},
		{115200, true, "02 FD >"}, {57600, false, "02 FD >"}, {57600, true, "02 FD > 79 01 04 22 79"},
	} {
		check(t, b.Port.SetMode(step.baud, step.even))
		converse(t, b, step.script)
	}
}

func TestBootloaderTakesItsTime(t *testing.T) {
	const perByte = 11 * time.Second / 115200
	b := blank(t, sim.Defaults())
	for _, c := range []struct {
		script string
		want   time.Duration
	}{
		{"7F > 79", 2 * perByte},
		{erasePages, 8*perByte + 80*time.Millisecond},
		{writeDeadBeef + "79", 11*perByte + 214*time.Microsecond},
	} {
		if got := converse(t, b, c.script); (got - c.want).Abs() > time.Microsecond {
			t.Errorf("%s took %v, want %v", c.script, got, c.want)
		}
	}
}

func TestGoStartsFlashAndSRAM(t *testing.T) {
	// Each vector table leads to an undefined instruction just behind it, which the port then reports.
	for _, c := range []struct{ table, image, entry string }{
		{"0800000008", "0B 00 A0 00 20 09 00 00 08 00 DE 00 DE 8A", "0x08000008"},
		{"2000140034", "0B 00 A0 00 20 09 14 00 20 00 DE 00 DE B6", "0x20001408"},
	} {
		b := blank(t, sim.Defaults())
		converse(t, b, "7F > 79, 31 CE > 79,"+c.table+"> 79,"+c.image+"> 79, 21 DE > 79")
		must(b.Port.Write(must(hex.DecodeString(c.table))(t)))(t)
		reply := make([]byte, 1)
		if must(b.Port.Read(reply, b.Now().Add(time.Second)))(t); reply[0] != 0x79 {
			t.Fatalf("Go drew %#x", reply[0])
		}
		if _, err := b.Port.Read(reply, b.Now().Add(time.Second)); err == nil || !strings.Contains(err.Error(), "unknown instruction 0xde00, at instruction "+c.entry) {
			t.Errorf("got %v, want the fault at %s", err, c.entry)
		}
	}
}
