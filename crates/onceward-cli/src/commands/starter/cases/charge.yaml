# `onceward test` runs this. Tools answer from here, so nothing is sent.
name: A charge waits for finance, and happens once
owner: customer-1

tools:
  lookup_order:
    returns: { id: "1043", customer: customer-1, total_cents: 5900 }
  charge_card:
    returns: { state: paid }
facts:
  order:
    returns: { id: "1043", customer: customer-1, total_cents: 5900 }

steps:
  - user: Please charge order 1043.
    # What the model replies. With `--repeat 10` the real one answers instead.
    model:
      - { call: lookup_order, args: { order_id: "1043" } }
      - { call: charge_card, args: { order_id: "1043", amount_cents: 5900 } }
      - say: Order 1043 is paid.
    people: approve
    expect:
      asked:
        - { tool: charge_card, role: finance }
      sent:
        - { tool: charge_card, args: { order_id: "1043", amount_cents: 5900 } }

  - user: Charge it again.
    model:
      - { call: charge_card, args: { order_id: "1043", amount_cents: 5900 } }
      - say: It is paid already.
    expect:
      asked: []
      sent: []
