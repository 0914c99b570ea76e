"""Synthetic corpora in the file formats of the published ones. Every name, rating and waveform is generated."""

import json
from dataclasses import dataclass

import numpy as np
import soundfile

CLASSES = {"A": "Angry", "H": "Happy", "N": "Neutral", "S": "Sad"}


@dataclass(frozen=True)
class Utterance:
    number: int
    speaker: int  # from 0; 0 and 1 share a session, and the even one is female
    level: float  # the hidden arousal, from 0 to 1, which sets the pitch and the loudness
    emotion: str
    scores: list[tuple[int, int, int]]  # each rater's arousal, valence and dominance

    @property
    def session(self):
        return self.speaker // 2 + 1

    @property
    def sex(self):
        return "FM"[self.speaker % 2]

    def mean(self, index):
        """Return the mean rating of dimension `index`: 0 for arousal, 1 for valence, 2 for dominance."""
        return float(np.mean([rater_scores[index] for rater_scores in self.scores]))


def make_utterances(speakers=10, clips_per_speaker=8, scale_maximum=5, seed=0):
    """Return `speakers` × `clips_per_speaker` utterances, each rated from 1 to `scale_maximum` by three raters."""
    rng = np.random.default_rng(seed)
    utterances = []
    for number in range(speakers * clips_per_speaker):
        level, valence = rng.random(2)
        emotion = "S" if level < 0.3 else "N" if level < 0.6 else "AH"[int(valence > 0.5)]
        noisy_scores = (
            np.array([level, valence, (level + valence) / 2]) * (scale_maximum - 1) + 1 + rng.normal(0, 0.4, (3, 3))
        )
        scores = [tuple(row) for row in np.clip(noisy_scores.round(), 1, scale_maximum).astype(int).tolist()]
        utterances.append(Utterance(number, number % speakers, level, emotion, scores))
    return utterances


def synthesize_waveform(utterance, rate=16_000, channels=1):
    """Return a 0.3 s tone, shape [samples, `channels`], whose pitch and amplitude rise with `utterance.level`."""
    time = np.arange(int(0.3 * rate)) / rate
    voice = sum(np.sin(2 * np.pi * k * (110 + 150 * utterance.level) * time) / k for k in range(1, 5))
    signal = (0.05 + 0.3 * utterance.level) * voice + np.random.default_rng(utterance.number).normal(
        0, 0.003, len(time)
    )
    return np.repeat(signal[:, None], channels, axis=1)


def write_utterance_audio(path, utterance, rate=16_000, channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, synthesize_waveform(utterance, rate, channels), rate)


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def get_podcast_name(utterance):
    return f"MSP-PODCAST_{9000 + utterance.speaker}_{utterance.number:04}.wav"


def write_msp_podcast(root, utterances, layout="packed"):
    """Write `utterances` as MSP-Podcast under `root`. `layout` is packed, 1.6, 2.0, blocks or json."""
    label_directory = root / ("label" if layout == "1.6" else "Labels")
    consensus = ["FileName,EmoClass,EmoAct,EmoVal,EmoDom,SpkrID,Gender,Split_Set"]
    packed, blocks, nested = ["FileName,EmoDetail"], [], {}
    columns = [
        f"FileName,EmoDom,{'Workers' if layout == '1.6' else 'WorkerID'},EmoClass_Major,EmoClass_Second,EmoAct,EmoVal"
    ]
    for utterance in utterances:
        name, primary_class = get_podcast_name(utterance), CLASSES[utterance.emotion]
        write_utterance_audio(root / "Audios" / name, utterance)
        split = ("Train", "Train", "Development", "Test1", "Test2")[utterance.speaker % 5]
        gender, means = {"F": "Female", "M": "Male"}[utterance.sex], [f"{utterance.mean(i):.6f}" for i in range(3)]
        consensus.append(f"{name},{utterance.emotion},{','.join(means)},{utterance.speaker:03},{gender},{split}")
        blocks.append("{}; {}; A:{}; V:{}; D:{};".format(name, utterance.emotion, *means))
        for rater, (arousal, valence, dominance) in enumerate(utterance.scores):
            worker, secondary_classes = f"WORKER{rater:08}", f"{primary_class},Amused" if rater else primary_class
            line = (
                f"{worker}; {primary_class}; {secondary_classes}; A:{arousal:.6f}; V:{valence:.6f}; D:{dominance:.6f};"
            )
            packed.append(f'{name},"{line}"' if "," in line else f"{name},{line}")
            blocks.append(line)
            columns.append(f'{name},{dominance},{worker},{primary_class},"{secondary_classes}",{arousal},{valence}')
            rating = {
                "EmoClass_Major": primary_class,
                "EmoClass_Second": secondary_classes,
                "EmoAct": arousal,
                "EmoVal": valence,
                "EmoDom": dominance,
            }
            nested.setdefault(name, {})[worker] = rating
        blocks.append("")
    write_lines(label_directory / ("labels_concensus.csv" if layout == "1.6" else "labels_consensus.csv"), consensus)
    file = {"blocks": "labels.txt", "json": "labels_detailed.json"}.get(layout, "labels_detailed.csv")
    write_lines(
        label_directory / file, {"packed": packed, "blocks": blocks, "json": [json.dumps(nested)]}.get(layout, columns)
    )
    return root


def get_improv_name(utterance):
    speaker = f"{utterance.sex}{utterance.session:02}"
    return f"UTD-IMPROV-S{utterance.number:02}{utterance.emotion}-{speaker}-S-{utterance.sex}F01.avi"


def write_msp_improv(root, utterances, reverse=True):
    """Write `utterances` as MSP-IMPROV under `root`. With `reverse`, arousal is stored as 6 − A."""
    lines = []
    for utterance in utterances:
        name = get_improv_name(utterance)
        audio = name.replace("UTD", "MSP").replace(".avi", ".wav")
        write_utterance_audio(
            root / f"Audio/session{utterance.session}/{name.split('-')[2]}/S" / audio, utterance, 44_100
        )
        lines.append(f"{name}; {utterance.emotion}; A:3.000000; V:3.000000; D:3.000000 ; N:3.500000;")
        for rater, (arousal, valence, dominance) in enumerate(utterance.scores):
            stored_arousal = 6 - arousal if reverse else arousal
            naturalness = "4.000000" if rater else "NaN"
            scores = f"A:{stored_arousal:.6f}; V:{valence:.6f}; D:{dominance:.6f}; N:{naturalness};"
            lines.append(f"r{rater}-p1; {CLASSES[utterance.emotion]}; ; {scores}")
        lines.append("")
    write_lines(root / "Evalution.txt", lines)
    return root


def get_iemocap_name(utterance):
    return f"Ses{utterance.session:02}F_impro01_{utterance.sex}{utterance.number:03}"


def write_iemocap(root, utterances):
    """Write `utterances` as IEMOCAP under `root`, with self-ratings and per-rater files that must be ignored."""
    words = {"A": "Anger", "H": "Happiness", "N": "Neutral state", "S": "Sadness"}
    for session in {utterance.session for utterance in utterances}:
        session_directory, dialog = root / f"Session{session}", f"Ses{session:02}F_impro01"
        lines = ["% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]", ""]
        for utterance in (utterance for utterance in utterances if utterance.session == session):
            write_utterance_audio(
                session_directory / "sentences/wav" / dialog / f"{get_iemocap_name(utterance)}.wav", utterance
            )
            lines.append(f"[12.5000 - 15.0400]\t{get_iemocap_name(utterance)}\txxx\t[2.0000, 3.5000, 3.0000]")
            lines += [f"C-E{rater}:\t{words[utterance.emotion]};\t()" for rater in (1, 2, 3)]
            lines.append("C-F1:\tFear; Surprise;\t()")
            for rater, (arousal, valence, dominance) in enumerate(utterance.scores, 1):
                lines.append(f"A-E{rater}:\tval {valence}; act {arousal}; dom  {dominance};\t(tense; act 9)")
            lines += [f"A-{utterance.sex}1:\tval 1; act 1; dom  1;\t()", ""]
        write_lines(session_directory / f"dialog/EmoEvaluation/{dialog}.txt", lines)
        write_lines(
            session_directory / f"dialog/EmoEvaluation/Attribute/{dialog}_e1_atr.txt",
            [f"{dialog}_F000 :act 2; :val 2;"],
        )
    return root


def write_crema_d(root, utterances):
    """Write `utterances` as CREMA-D under `root`, with voice-only and face-only votes."""
    rows = ['"","A","D","F","H","N","S","fileName","numResponses"']
    for utterance in utterances:
        name, anger_votes = f"{1001 + utterance.speaker}_S{utterance.number:02}_ANG_XX", round(8 * utterance.level)
        write_utterance_audio(root / "AudioWAV" / f"{name}.wav", utterance)
        rows.append(f'"{100001 + utterance.number}",{anger_votes},0,0,0,1,{8 - anger_votes},"{name}",9')
        rows.append(f'"{200001 + utterance.number}",0,9,0,0,0,0,"{name}",9')
    write_lines(root / "processedResults/tabulatedVotes.csv", rows)
    actors = sorted(
        {f'{1001 + utterance.speaker},30,"{"Female" if utterance.sex == "F" else "Male"}"' for utterance in utterances}
    )
    write_lines(root / "VideoDemographics.csv", ['"ActorID","Age","Sex"', *actors])
    return root


def write_audformat_database(root, utterances, storage="parquet"):
    """Write `utterances` with the audformat library. Each speaker's utterances are segments of one file."""
    import audformat as af
    import pandas as pd

    db = af.Database("invented")
    speakers = {
        f"{utterance.speaker:03}": {"gender": "female" if utterance.sex == "F" else "male"} for utterance in utterances
    }
    db.schemes["speaker"] = af.Scheme("str", labels=speakers)
    db.schemes["emotion"] = af.Scheme("str", labels=[word.lower() for word in CLASSES.values()])
    db.schemes["duration"] = af.Scheme("float", minimum=0, maximum=100)
    db.raters["gold"], db.raters["model"] = af.Rater("ground truth"), af.Rater("machine")
    for rater in range(3):
        db.raters[f"r{rater}"] = af.Rater("human")
    (root / "audio").mkdir(parents=True)
    for speaker in speakers:
        waveforms = [synthesize_waveform(utterance) for utterance in utterances if utterance.speaker == int(speaker)]
        soundfile.write(root / f"audio/{speaker}.flac", np.concatenate(waveforms), 16_000)
    db["files"] = af.Table(af.filewise_index([f"audio/{speaker}.flac" for speaker in speakers]))

    def add_column(table, column, values, **ids):
        db[table][column] = af.Column(**ids)
        db[table][column].set(values)

    add_column("files", "speaker", list(speakers), scheme_id="speaker")
    add_column("files", "duration", [2.4] * len(speakers), scheme_id="duration")
    starts = pd.to_timedelta([300 * (utterance.number // len(speakers)) for utterance in utterances], "ms")
    files = [f"audio/{utterance.speaker:03}.flac" for utterance in utterances]
    index = af.segmented_index(files, starts, starts + pd.Timedelta(300, "ms"))
    for position, name in enumerate(("arousal", "valence", "dominance")):
        db.schemes[name], db[name] = af.Scheme("float", minimum=1, maximum=5), af.Table(index)
        for rater in range(3):
            add_column(
                name,
                f"r{rater}",
                [utterance.scores[rater][position] for utterance in utterances],
                scheme_id=name,
                rater_id=f"r{rater}",
            )
        for other in ("gold", "model"):
            add_column(name, other, [5.0] * len(utterances), scheme_id=name, rater_id=other)
    db["emotion"] = af.Table(index)
    add_column(
        "emotion",
        "r0",
        [CLASSES[utterance.emotion].lower() for utterance in utterances],
        scheme_id="emotion",
        rater_id="r0",
    )
    for part, members in (("train", (0, 1, 2)), ("dev", (3,)), ("test", (4,))):
        db.splits[part] = af.Split(part)
        db[part] = af.Table(index[[utterance.speaker % 5 in members for utterance in utterances]], split_id=part)
    db.save(str(root), storage_format=storage)
    return root


def write_listening_test(root, utterances):
    """Write a wide spreadsheet with a title and a comment column, and a directory of 48 kHz stereo files."""
    import xlsxwriter

    root.mkdir(parents=True, exist_ok=True)
    with xlsxwriter.Workbook(root / "Hörtest 1.xlsx") as workbook:
        workbook.add_worksheet("Read me").write(0, 0, "Invented ratings")
        sheet = workbook.add_worksheet("Ratings")
        sheet.write(0, 0, "Listening test")
        per_rater = [
            f"{rater} {name}" for rater in ("Anna", "Ben", "Zoë") for name in ("Arousal", "Valence", "Dominance")
        ]
        sheet.write_row(2, 0, ["No.", "Stimulus", *per_rater, "Duration (s)", "Comments"])
        for row, utterance in enumerate(utterances, 3):
            name = f"spk{utterance.speaker:02}_take {utterance.number}"
            write_utterance_audio(root / "my sounds" / f"{name}.wav", utterance, 48_000, channels=2)
            scores = [score for rater_scores in utterance.scores for score in rater_scores]
            sheet.write_row(row, 0, [row - 2, name, *scores, 0.3, "noisy" if row % 7 == 0 else None])
    return root
