enum: PaymentCode
ranges:
  - {name: payments, start: 7000, summary: A payment could not be made.}
errors:
  - name: CARD_DECLINED
    number: 7001
    retryable: false
    summary: The issuer refused the card.
    fields: {last4: str, reason: "str?"}
    message: ['Card {last4} was declined: {reason}', 'Card {last4} was declined']
    hint: Ask for another card.
    factory: card_declined
  - name: INSUFFICIENT_FUNDS
    number: 7002
    parent: CardDeclinedError
    summary: Le solde ne suffit pas à régler.
    fields: {last4: str, short_by: float}
    message: Card {last4} is short by {short_by} €
    factory: insufficient_funds
  - name: GATEWAY_DOWN
    number: 3501
    parent: NetworkError
    summary: The payment gateway did not answer.
    factory: gateway_down
