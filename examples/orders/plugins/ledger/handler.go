// Keeps a running total for each customer. The route's order_by gives it one order of a customer at a time.
package main

import (
	"encoding/json"

	"sandpost"
)

// Holds each customer's latest entry under CUSTOMER, and the earlier ones under CUSTOMER.ORDER.
const ledger = sandpost.Bucket("ledger")

type entry struct {
	Customer string `json:"customer"`
	Order    string `json:"order"`
	Total    int64  `json:"total"`
}

func init() { sandpost.Handle(handle) }

// A retry does not undo a write, so one write alone books the order, and a repeat finds it.
func handle(event *sandpost.Event) ([]sandpost.Message, error) {
	var order struct {
		ID, Customer string
		Cents        int64
	}
	if err := event.JSON(&order); err != nil {
		return nil, err
	}
	customer := sandpost.EscapeKey(order.Customer)
	latest, err := read(customer)
	if err != nil {
		return nil, err
	}
	// Filed first, so that it is still found once another entry has replaced it.
	if latest.Order != "" {
		if _, err := ledger.Set(customer+"."+sandpost.EscapeKey(latest.Order), latest); err != nil {
			return nil, err
		}
	}
	booked, err := read(customer + "." + sandpost.EscapeKey(order.ID))
	if err != nil {
		return nil, err
	}
	if booked.Order == "" {
		booked = entry{order.Customer, order.ID, latest.Total + order.Cents}
		if _, err := ledger.Set(customer, booked); err != nil {
			return nil, err
		}
	}
	return sandpost.Post("ledger.entries", booked)
}

// A key that is absent gives an empty entry.
func read(key string) (found entry, err error) {
	stored, err := ledger.Get(key)
	if stored != nil {
		err = json.Unmarshal(stored.Value, &found)
	}
	return found, err
}
