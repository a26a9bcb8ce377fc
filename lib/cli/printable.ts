/** Peers and models choose some of what is printed, and a terminal obeys control characters. */
export const printable = (text: string): string => text.replace(/[^\P{Cc}\n\t]/gu, '\uFFFD');
