package suites;

import static java.util.regex.Pattern.*;
import static org.junit.Assert.*;

import java.util.*;
import java.util.regex.Pattern;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.filter.*;
import org.apache.hadoop.hbase.util.Bytes;
import org.junit.Test;

/** Regular expressions in filters, against this JVM's own. */
public final class Patterns extends Suite {
  private static final List<String> TEXTS = List.of(
      "", "a", "A", "b", "c", "ab", "aB", "ba", "aa", "aA", "abc", "aab", "aaa", "abab", "abba", "cab", "a c", "ab ab", "a_b",
      "a\n", "a\r", "a\r\n", "a\n\n", "\n", "\r\n", "a\nc", "a\rc", "a\r\nc", "a\u0085c", "a\u2028c", "a\u2029", "a\u000Bc",
      "é", "É", "éÉ", "aé", "e\u0301", "e\u0301a", "ß", "ǅ", "ı", "İ", "k", "\u212A", "σς", "Ω", "中", "١", "²", "12", "a1",
      "\u00A0", "\t", "\u0001", " ", ":", "-", "]", "^", "&", "#", "$", "\\", "\\E", "a.c", "a{2}", "1+1");

  /** With white space between them. */
  private static final String PATTERNS = """
      (?i)^é (?iu)^é (?iU)^é (?i)[a-b]{2} (?i)[^a] (?iu)[à-ÿ] (?iu)k (?iu)^i (?iu)[h-j] (?iu)Σ{2} (?i:a)b a(?i)b|c (a(?i)b)c
      (?i)(?-i)a [[:alpha:]] [a[b-c]] [^a[b]] [a-c&&[^b]] [a-c&&b-z&&[bc]] [^a-c&&b] []] [^]] [a-] [-a] [\\w-.] [a&b] [\\Q^]\\E]
      [a-[b]] [\\^] [~~$] (?m)^c (?m)a$ (?m)^$ (?m)^ (?m)$\\n (?m)\\r$ (?m)^\\n (?md)^c (?md)a$ (?d)a$ a$ ^$ \\r$ a$\\s a$|c (a$)+
      a\\Z a\\z \\Aa \\Ga a.c (?-s)a.c (?d-s)a.c ^.$ a\\Rc ^\\R$ \\h \\H \\v \\V \\d \\D \\s \\S \\w \\W (?U)\\d (?U)\\s (?U)^\\w+$
      \\p{Alpha} (?U)\\p{Alpha} \\p{IsAlphabetic} \\p{Lower} (?i)\\p{Lower} \\p{Lu} (?i)\\p{Lu} \\pL \\PL \\p{IsL} \\p{gc=Nd} \\p{LD}
      \\p{IsGreek} \\p{script=Han} \\p{Punct} \\p{IsPunctuation} (?U)\\p{Graph} (?U)\\p{Print} \\p{Cntrl} \\p{Zl} \\p{L1} \\p{XDigit}
      \\p{javaLowerCase} (?i)\\p{javaUpperCase} \\p{IsTitlecase} \\p{javaWhitespace} \\p{javaLetterOrDigit} \\p{IsWhite_Space}
      \\x61 \\x{e9} \\u00c9 \\0141 \\01 \\cA \\t \\é \\. \\Qa.c \\Qa\\E+b \\\\Q 1\\Q+\\E1 a\\{2} ] } [\\uD800-\\uDBFF]
      ^a{2}$ ^a{2,}$ ^a{1,2}?b ^a{0}b ^a{2}{3}$ ^(a|ab)+$ ^(a*)*$ ^(a?){3}b ^(?:^|a){2}$ (|a)b a*+a a?+b ^(?>a|ab)c ^(ab)++$
      a(?=b) a(?!b) ^(?!.*b) ^(?=.*a)(?=.*c) (?<=a)b (?<!a)b (?<=^|\\s)c (?<=a{2,3})b (?<!a|bc)$ (?<=(?=a).)b (?<=é)É ^(?:(?!b).)*$
      (a)\\1 (?i)(a)\\1 (?i)(é)\\1 (?iu)(é)\\1 ^(.+)\\1$ (.)(.)\\2\\1 (?<x>\\w+)\\s\\k<x> (a)?b\\1 (a)|\\2 (a)\\11 (?=(a+))\\1b ^(\\2b|(a))+$
      """;
  /** From Java 19 on, a word has only ASCII. */
  private static final String BOUNDARIES = "\\ba a\\b \\Bb \\bé e\\b \\b$ ^\\B \\b² (?U)\\b. (?U)e\\B (?=a)\\b";

  private Table table;
  private final List<String> differences = new ArrayList<>();

  private void fill() throws Exception {
    table = create();
    Put row = new Put(R);
    TEXTS.forEach(text -> row.addColumn(F, Bytes.toBytes(text), Bytes.toBytes(text)));
    table.put(row);
  }

  private void compare(String source, int flags) throws Exception {
    var comparator = new RegexStringComparator(source, flags);
    Result found = table.get(new Get(R).setFilter(new ValueFilter(CompareOperator.EQUAL, comparator)));
    // The client sends the flags that a pattern ends with.
    Pattern pattern = Pattern.compile(source, Pattern.compile(source, flags).flags());
    TEXTS.stream()
        .filter(text -> pattern.matcher(text).find() != found.containsColumn(F, Bytes.toBytes(text)))
        .findFirst()
        .ifPresent(text -> differences.add(source + " on " + Bytes.toStringBinary(Bytes.toBytes(text))));
  }

  @Test
  public void eachConstruct() throws Exception {
    fill();
    for (String source : (PATTERNS + (Runtime.version().feature() < 19 ? BOUNDARIES : "")).split("\\s+")) {
      compare(source, DOTALL);
      // A look-ahead takes the pattern to the backtracking matcher.
      compare("(?=)" + source, DOTALL);
    }
    compare("(?x) a \\  c # a comment\n | [ b ] {2}", DOTALL);
    for (int flags : new int[] {0, UNIX_LINES, CASE_INSENSITIVE, CASE_INSENSITIVE | UNICODE_CASE, COMMENTS, MULTILINE, LITERAL, UNICODE_CHARACTER_CLASS}) {
      for (String source : List.of("a.c", "é", "a c", "^c", "\\w", "\\\\E", "#")) {
        compare(source, flags);
      }
    }
    assertEquals(List.of(), differences);
  }

  @Test
  public void generatedPatterns() throws Exception {
    fill();
    Random random = new Random(1);
    for (int n = 0; n < 1000; n++) {
      compare(generate(random, 3), among(random, 0, DOTALL, MULTILINE, CASE_INSENSITIVE));
    }
    assertEquals(List.of(), differences);
  }

  private static String generate(Random random, int depth) {
    StringBuilder source = new StringBuilder();
    for (int parts = random.nextInt(1, 4); parts > 0; parts--) {
      source.append(
          depth > 0 && random.nextInt(3) == 0
              ? among(random, "(", "(?:", "(?>", "(?=", "(?!") + generate(random, depth - 1) + ")"
              : among(random, "a", "a", "b", "c", ".", "[ab]", "[^a]", "\\s", "\\n", "^", "$", "(?<=a)", "(?<!b|\\r)"));
      if (random.nextInt(3) == 0) {
        source.append(among(random, "*", "+", "?", "{2}", "{1,2}")).append(among(random, "", "", "?", "+"));
      }
      source.append(parts > 1 && random.nextInt(6) == 0 ? "|" : "");
    }
    return source.toString();
  }

  @SafeVarargs
  private static <T> T among(Random random, T... choices) {
    return choices[random.nextInt(choices.length)];
  }
}
