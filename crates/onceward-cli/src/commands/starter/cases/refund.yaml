# `onceward test` runs this. Tools answer from here, so nothing is sent.
name: A refund waits for finance, and happens once

tools:
  refund:
    returns: { id: re_1 }
facts:
  order:
    returns: { id: "1043", total_cents: 5900 }

steps:
  - action: { tool: refund, args: { order_id: "1043", cents: 5900 } }
    people: approve
    expect:
      asked:
        - { tool: refund, role: finance }
      sent:
        - { tool: refund, args: { cents: 5900 }, key: refund-1043 }
      state: done

  # Another spelling of the order is the same refund, since the key reads the shop's id.
  - action: { tool: refund, args: { order_id: "#1043", cents: 5900 } }
    expect:
      asked: []
      sent: []
