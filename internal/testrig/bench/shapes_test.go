package bench

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/zeebo/xxh3"
)

// Order is a small message as a shop sends it: about 1 KiB of nested structs.
type Order struct {
	ID       string    `json:"id"`
	Placed   time.Time `json:"placed"`
	Currency string    `json:"currency"`
	ShipTo   Address   `json:"shipTo"`
	Lines    []Line    `json:"lines"`
}

type Address struct {
	Street   string `json:"street"`
	City     string `json:"city"`
	Postcode string `json:"postcode"`
}

type Line struct {
	SKU      string  `json:"sku"`
	Name     string  `json:"name"`
	Quantity int     `json:"quantity"`
	Price    float64 `json:"price"`
	Gift     bool    `json:"gift,omitempty"`
}

func (o *Order) sum() uint64 {
	sum := xxh3.HashString(o.ID) + xxh3.HashString(o.ShipTo.Street) + uint64(o.Placed.UnixNano())
	for _, line := range o.Lines {
		sum = 31*sum + xxh3.HashString(line.SKU) + xxh3.HashString(line.Name) + uint64(line.Quantity) + uint64(line.Price*100)
	}
	return sum
}

// Readings is a small message of another shape: a map, and many numbers.
type Readings struct {
	Labels map[string]string `json:"labels"`
	Times  []int64           `json:"times"`
	Values []float64         `json:"values"`
}

func (r *Readings) sum() (sum uint64) {
	for name, value := range r.Labels {
		sum += xxh3.HashStringSeed(value, xxh3.HashString(name))
	}
	for i, value := range r.Values {
		sum = 31*sum + uint64(r.Times[i]) + uint64(value*1000)
	}
	return sum
}

// Shape is a Document's structured payload. It has one field at most.
type Shape struct {
	Order    *Order    `json:",omitempty"`
	Readings *Readings `json:",omitempty"`
}

// orderDocuments are orders of ten lines. Their names are cut from real text.
func orderDocuments(count int) func(*testing.B) []Document {
	return documents(count, func(n int, d *Document) {
		random := rand.New(rand.NewPCG(uint64(n), 1))
		d.Order = &Order{
			ID: fmt.Sprintf("%016x", random.Uint64()), Placed: time.Now().UTC(), Currency: "EUR",
			ShipTo: Address{Street: text(3*n, 24), City: text(3*n+3, 10), Postcode: fmt.Sprint(10000 + random.IntN(90000))},
		}
		for i := range 10 {
			d.Order.Lines = append(d.Order.Lines, Line{
				SKU: fmt.Sprintf("SKU-%07d", random.IntN(1e7)), Name: text(3*(10*n+i), 20),
				Quantity: 1 + random.IntN(20), Price: float64(random.IntN(50000)) / 100, Gift: random.IntN(10) == 0,
			})
		}
		d.encoded = must(json.Marshal(d.Shape))
	})
}

func readingsDocuments(count int) func(*testing.B) []Document {
	return documents(count, func(n int, d *Document) {
		random := rand.New(rand.NewPCG(uint64(n), 2))
		d.Readings = &Readings{Labels: map[string]string{}}
		for _, label := range []string{"site", "line", "sensor", "unit", "firmware", "shift"} {
			d.Readings.Labels[label] = fmt.Sprintf("%s-%d", label, random.IntN(1000))
		}
		for i := range 36 {
			d.Readings.Times = append(d.Readings.Times, time.Now().UnixMilli()+int64(250*i))
			d.Readings.Values = append(d.Readings.Values, float64(random.IntN(1e6))/1000)
		}
		d.encoded = must(json.Marshal(d.Shape))
	})
}
