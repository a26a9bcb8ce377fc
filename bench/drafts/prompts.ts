// The prompts on which drafts are measured. A language model wrote them before any was run. Do not tune to them.

export const PROMPTS = {
  Chat: [
    'I am moving to a new city next month and know nobody there. How can I make friends?',
    'Why does bread rise, and why does it go stale?',
  ],
  Code: [
    'Write a Python function that merges two sorted lists into one sorted list.',
    'Write a JavaScript function that groups an array of objects by the value of a given key.',
  ],
  Editing: [
    `Correct the spelling in this text, and reply with the corrected text only.

Thank you for your order. We recieved it on Monday and will send it out tomorow morning. The parcel should arrive \
within three working days. If you are not at home, the driver will leave it with a neighbour. Please let us know if \
the adress has changed, and keep this message untill the parcel has arrived.`,
    `Rename the variable t to total in this code, and reply with the code only.

def order_price(items, discount):
    t = 0
    for item in items:
        if item.in_stock:
            t += item.price * item.quantity
    if discount > 0:
        t -= t * discount / 100
    return round(t, 2)`,
  ],
} as const;

/** Each round takes the next prompt of its kind, so this many run them all. */
export const ROUNDS = 2;

export const promptFor = (prompts: readonly string[], round: number): string => prompts[round % prompts.length]!;
