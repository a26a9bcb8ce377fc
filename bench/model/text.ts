/** Prose, instructions and code, written by a language model for this benchmark. */
export const TEXTS = [
  `The harbour at the mouth of the river had been silting up for as long as anyone could remember. Each spring the \
floods brought down more sand from the hills, and each autumn the town council met to argue about who should pay for \
digging it out. The fishermen said that the merchants, whose ships were larger, needed the depth. The merchants said \
that they could just as well unload thirty miles down the coast, and in the end that is what they did. Within a \
generation the warehouses stood empty, and grass grew between the stones of the quay. It was poverty that saved the \
old streets, because nobody could afford to pull them down. Today visitors come from all over the country to see \
them, and the council meets every autumn to argue about who should pay for the car park.`,
  `Plants make their food from light, water and carbon dioxide. The process takes place mostly in the leaves, whose \
cells contain a green pigment called chlorophyll. Light that is absorbed by the pigment is used to split water, and \
the oxygen is released into the air. The energy is stored for a short time in small molecules, and is then spent on \
building sugar. At night, when there is no light, the plant burns some of that sugar just as an animal does. On a hot \
day the pores of a leaf may close to save water, but this also keeps carbon dioxide out, so growth slows down. That \
is one reason why a dry summer gives a poor harvest even when there has been plenty of sun.`,
  `To make the soup, chop two onions and cook them gently in a little butter until they are soft. Add three carrots, \
a potato and a cup of red lentils, then cover everything with water and bring it to the boil. Turn down the heat and \
leave it for about twenty minutes, stirring from time to time so that it does not stick to the bottom of the pan. \
Season with salt, pepper and the juice of half a lemon. It will keep in the fridge for three days, and it is even \
better on the second.`,
  `def count_words(path):
    """Return a dictionary that maps each word in the file to its count."""
    counts = {}
    with open(path, encoding="utf-8") as file:
        for line in file:
            for word in line.lower().split():
                counts[word] = counts.get(word, 0) + 1
    return counts


def main():
    counts = count_words(sys.argv[1])
    for word, count in sorted(counts.items(), key=lambda item: item[1], reverse=True)[:10]:
        print(f"{word}: {count}")
`,
];
